"""One small chat in each format that can be imported, written from the formats' descriptions."""

import json


def as_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def _node(parent, role, time, content, **more):
    return {"parent": parent, "message": {"author": {"role": role}, "create_time": time, "content": content, **more}}


def _text(text):
    return {"content_type": "text", "parts": [text]}


CHATGPT = {
    "id": "c1",
    "title": "Owls",
    "create_time": 1700000000.5,
    "update_time": 1700000900,
    "current_node": "a1",
    "mapping": {
        "a2": _node("u1", "assistant", 1700000009, _text("Yes.")),
        "root": {"parent": None, "message": None},
        "hidden": _node("root", "system", None, _text("x"), metadata={"is_visually_hidden_from_conversation": True}),
        "profile": _node("hidden", "user", None, {"content_type": "user_editable_context"}),
        "u1": _node("profile", "user", 1700000001, _text("Do owls hoot?")),
        "t1": _node(
            "u1", "assistant", 1700000002, {"content_type": "thoughts", "thoughts": [{"content": "Not all of them."}]}
        ),
        "recap": _node(
            "t1", "assistant", 1700000002, {"content_type": "reasoning_recap", "content": "Thought for 1 s"}
        ),
        "a1": _node("recap", "assistant", 1700000003, _text("Some do."), metadata={"model_slug": "gpt-4o"}),
    },
}


def _block(text, **more):
    return {"type": "contentBlock", "content": [{"type": "text", "text": text}], **more}


def _said(text):
    return {"currentlySelected": 0, "versions": [_block(text) | {"type": "singleStep", "role": "user"}]}


_STEPS = [[_block("Hm", style={"type": "thinking"}), {"type": "debugInfoBlock"}, _block("First")], [_block("Second")]]
_FIELDS = {"llm.prediction.systemPrompt": "Be kind.", "llm.prediction.temperature": 0.2}
LM_STUDIO = {
    "name": None,
    "createdAt": 1700000000000,
    "systemPrompt": "Overridden",
    "perChatPredictionConfig": {"fields": [{"key": key, "value": value} for key, value in _FIELDS.items()]},
    "messages": [
        _said("Hi"),
        {
            "currentlySelected": 0,
            "versions": [{"type": "multiStep", "role": "assistant", "steps": each} for each in _STEPS],
        },
        _said("Bye"),
    ],
}


def _line(number, parent, kind, role, content, **more):
    fields = {"id": f"m{number}", "parent": parent, "type": kind, "role": role, "content": content}
    return {"type": "message", "message": fields | {"timestamp": 1700000000000 + number} | more}


LLAMA_CPP = [
    {
        "harness": "llama.app",
        "type": "session",
        "id": "s1",
        "name": "Hello",
        "lastModified": 1700000900000,
        "currNode": "m3",
    },
    _line(0, None, "root", "system", ""),
    _line(1, "m0", "system", "system", "Be brief."),
    _line(2, "m1", "text", "user", "Hi"),
    _line(3, "m2", "text", "assistant", "Hello", reasoningContent="Greet"),
    _line(4, "m2", "text", "assistant", "Hey"),
]
_TURNS = [("system", "system", "Be brief."), ("user", "human", "Café?\u2028🦉"), ("assistant", "gpt", " Oui.\n")]
OPENAI = {"messages": [{"role": role, "content": text} for role, _, text in _TURNS]}
SHAREGPT = {"conversations": [{"from": name, "value": text} for _, name, text in _TURNS]}
SAMPLES = {
    "chatgpt.json": json.dumps([CHATGPT], indent=1),
    "lm-studio.json": json.dumps(LM_STUDIO, indent=2),
    "llama-cpp.jsonl": as_lines(LLAMA_CPP),
    "openai.jsonl": as_lines([OPENAI]),
    "sharegpt.jsonl": as_lines([SHAREGPT]),
}
