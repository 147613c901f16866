"""An open model: its vocabulary, and the prompts that it gets."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache, partial
from pathlib import Path

from desktopchat.core.errors import TemplateError
from desktopchat.core.events import Finding, Remedy, Request
from desktopchat.core.files import valid_unicode
from desktopchat.core.settings import Template
from desktopchat.core.stopping import StopFlag
from desktopchat.core.tokens import Place
from desktopchat.engine.vocabulary import EngineVocabulary
from desktopchat.engine.weights import Weights
from desktopchat.library.model_file import ModelFile, describe
from desktopchat.library.verdicts import Verdicts
from desktopchat.prompt import catalogue
from desktopchat.prompt.encoding import Prompt
from desktopchat.prompt.fitting import fit
from desktopchat.prompt.formatter import Formatter, ModelFacts
from desktopchat.prompt.layout import Renderer
from desktopchat.prompt.sandbox import Sandbox

# Room for the markers that a template may put before the user's own opening words.
_LEAD_TOKENS = 8


class Model:
    def __init__(self, file: ModelFile, weights: Weights, sandbox: Sandbox, context_size: int = 0) -> None:
        self.file = file
        self.context_size = context_size
        self.vocabulary = EngineVocabulary(weights.handle, file.adds_space_prefix)
        facts = ModelFacts(f"{file.title} {file.name}", file.template_source, _file_findings(file))
        self._formatter = lru_cache(maxsize=4)(partial(Formatter, Renderer(sandbox, self.vocabulary), facts))

    def formatter(self, template: Template | None) -> Formatter:
        """None stands for the model's own template."""
        return self._formatter(template)

    def formatter_for(self, request: Request) -> Formatter:
        return self.formatter(request.chat.template or catalogue.find(request.settings.template, request.settings))

    def prompt_for(self, formatter: Formatter, request: Request) -> tuple[Prompt, int]:
        """The prompt that fits the context, and how many messages it leaves out."""
        opening = len(request.opening.tokens.ids)
        if request.opening.text:
            opening += self.count_tokens(request.opening.text) + _LEAD_TOKENS
        encode = partial(formatter.prompt, request.chat)
        prompt, dropped = fit(request.messages, encode, self.context_size, request.chat.sampling.max_tokens, opening)
        if not prompt.ids:
            raise TemplateError("it wrote nothing")
        return prompt, dropped

    def count_tokens(self, text: str) -> int:
        return len(self.vocabulary.encode_text(valid_unicode(text), Place.AFTER_TEXT))


@contextmanager
def open_vocabulary(path: Path, verdicts: Verdicts) -> Iterator[Model]:
    """Enough of a model to build and check its prompts."""
    file = describe(path)
    with closing(Sandbox()) as sandbox:
        sandbox.start()
        verdicts.require_safe(file, StopFlag())
        with closing(Weights(file, vocab_only=True)) as weights:
            yield Model(file, weights, sandbox)


def _file_findings(file: ModelFile) -> tuple[Finding, ...]:
    if not file.lacks_pre_tokenizer:
        return ()
    message = "This file does not name its pre-tokenizer, so "
    if file.pre_tokenizer_repair:
        return (Finding("missing-pre-tokenizer", f"{message}{file.pre_tokenizer_repair} is used.", repaired=True),)
    message += "text may be split differently than in training; a newer conversion of the model will do better."
    return (Finding("missing-pre-tokenizer", message, remedy=Remedy.OTHER_MODEL),)
