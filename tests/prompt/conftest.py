import pytest

from desktopchat.core.chat import Message
from desktopchat.core.settings import Options, Template
from desktopchat.prompt import catalogue


@pytest.fixture
def formatter_of(vocabularies):
    """`template` is a bundled name, Jinja source, or None for the model's own."""

    def formatter_of(vocabulary, template):
        if template is not None:
            template = catalogue.bundled(template) if "{" not in template else Template("custom", template)
        return vocabularies(vocabulary).formatter(template)

    return formatter_of


@pytest.fixture
def prompt_of(formatter_of):
    """Plain strings alternate between the user and the assistant."""

    def prompt_of(vocabulary, template, *turns, system="", **options):
        messages = [
            turn if isinstance(turn, Message) else Message.of("assistant" if index % 2 else "user", turn)
            for index, turn in enumerate(turns)
        ]
        return formatter_of(vocabulary, template).prompt(Options(system_prompt=system, **options), messages)

    return prompt_of
