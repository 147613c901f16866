"""An open model: its vocabulary, and the prompts that it gets."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache, partial
from pathlib import Path

from desktopchat.core.errors import ModelError, TemplateError
from desktopchat.core.events import Finding, Remedy, Request
from desktopchat.core.files import valid_unicode
from desktopchat.core.settings import Template
from desktopchat.core.tokens import Place
from desktopchat.engine.vocabulary import EngineVocabulary
from desktopchat.engine.weights import Weights
from desktopchat.library.model_file import ModelFile, describe
from desktopchat.prompt import catalogue
from desktopchat.prompt.fitting import Fitted, fit
from desktopchat.prompt.formatter import Formatter, ModelFacts
from desktopchat.prompt.layout import Renderer
from desktopchat.prompt.sandbox import Sandbox

# Room for the markers that a template may put before the user's own opening words.
_LEAD_TOKENS = 8


class Model:
    def __init__(self, file: ModelFile, weights: Weights, sandbox: Sandbox) -> None:
        self.file = file
        self.vocabulary = read_vocabulary(file, weights)
        facts = ModelFacts(f"{file.title} {file.name}", file.template_source, _file_findings(file))
        self._formatter = lru_cache(maxsize=4)(partial(Formatter, Renderer(sandbox, self.vocabulary), facts))

    def formatter(self, template: Template | None) -> Formatter:
        """None stands for the model's own template."""
        return self._formatter(template)

    def formatter_for(self, request: Request) -> Formatter:
        return self.formatter(request.options.template or catalogue.find(request.settings.template, request.settings))

    def fit(self, request: Request, context_sizes: Sequence[int]) -> Fitted:
        prefill = len(request.prefill.tokens.ids)
        if request.prefill.text:
            prefill += self.count_tokens(request.prefill.text) + _LEAD_TOKENS
        encode = partial(self.formatter_for(request).prompt, request.options)
        fitted = fit(request.messages, encode, context_sizes, request.options.sampling.max_tokens, prefill)
        if not fitted.prompt.ids:
            raise TemplateError("it wrote nothing")
        return fitted

    def count_tokens(self, text: str) -> int:
        return len(self.vocabulary.encode_text(valid_unicode(text), Place.AFTER_TEXT))


def read_vocabulary(file: ModelFile, weights: Weights) -> EngineVocabulary:
    # A SentencePiece vocabulary that lacks a byte token aborts at the first text that needs it: better now than later.
    every_byte = "".join(map(chr, [*range(0x800), *range(0x800, 0xD000, 0x800), *range(0xE000, 0x110000, 0x1000)]))
    try:
        vocabulary = EngineVocabulary(weights.handle, file.adds_space_prefix)
        for token in vocabulary.encode_text(every_byte, Place.START):
            vocabulary.spelling(token)
    except (ValueError, OverflowError) as error:
        reason = str(error).rstrip(".")
        raise ModelError(f"{Path(file.path).name} is damaged: its vocabulary cannot be read ({reason}).") from error
    return vocabulary


@contextmanager
def open_vocabulary(path: Path, sandbox: Sandbox) -> Iterator[Model]:
    """Enough of a model to build and check its prompts."""
    file = describe(path)
    sandbox.start()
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
