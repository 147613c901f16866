"""Small exports in each app's shape, and ways to look at what came in."""

import zipfile

START = 1_720_000_000


def only_chat(service):
    (summary,) = service.summaries()
    return service.archive.whole(summary.id)


def texts(whole):
    return [message.content for message in whole.branch()]


def zipped(tmp_path, members):
    with zipfile.ZipFile(tmp_path / "made.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return (tmp_path / "made.zip").read_bytes()


def said(role, *parts, name=None, recipient="all", **metadata):
    content = {"content_type": "text", "parts": list(parts)}
    return {"author": {"role": role, "name": name}, "recipient": recipient, "content": content, "metadata": metadata}


def chatgpt(*messages, **more):
    mapping = {
        str(n): {"parent": str(n - 1), "message": each | {"create_time": START + n}} for n, each in enumerate(messages)
    }
    return {
        "id": "c",
        "title": "Otters",
        "create_time": START,
        "mapping": mapping,
        "current_node": str(len(mapping) - 1),
    } | more


def asked(*content, chosen=0):
    parts = [{"type": "text", "text": each} if isinstance(each, str) else each for each in content]
    return {"currentlySelected": chosen, "versions": [{"type": "singleStep", "role": "user", "content": parts}]}


def answered(second, *versions, chosen=0):
    steps = [
        {
            "type": "contentBlock",
            "stepIdentifier": f"{START + second + n}000-0.1",
            "content": [{"type": "text", "text": text}],
        }
        for n, text in enumerate(versions)
    ]
    return {
        "currentlySelected": chosen,
        "versions": [{"type": "multiStep", "role": "assistant", "steps": [each]} for each in steps],
    }


def lm_studio(*messages, **more):
    return {"name": "Rivers", "createdAt": START * 1000, "messages": list(messages)} | more


def llama_cpp(*messages, current=None):
    listed = [
        {"id": n, "parent": n - 1, "role": ("user", "assistant")[n % 2], "timestamp": (START + n) * 1000}
        | (each if isinstance(each, dict) else {"content": each})
        for n, each in enumerate(messages)
    ]
    return {"conv": {"id": "c", "name": "Tides", "currNode": current}, "messages": listed}


def open_webui(reply="Teal.", **question):
    messages = {
        "q": {"parentId": None, "role": "user", "content": "A colour?", "timestamp": START} | question,
        "r1": {"parentId": "q", "role": "assistant", "content": reply, "model": "small", "timestamp": START + 1},
        "r2": {"parentId": "q", "role": "assistant", "content": "Ochre.", "timestamp": START + 2},
    }
    return {
        "id": "",
        "title": "Paint",
        "params": {"system": "One word."},
        "history": {"messages": messages, "currentId": "r1"},
        "messages": [messages["q"], messages["r1"]],
        "timestamp": START * 1000,
    }
