"""Talks to Hugging Face, or to the hub that HF_ENDPOINT names. Nothing here runs unless the user asks."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import httpx2
import huggingface_hub as hf
import socksio
from huggingface_hub import errors
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

from desktopchat.core.errors import AppError, Unreachable
from desktopchat.core.files import is_safe_file_name
from desktopchat.core.offers import NotOnOffer, Offer, RemoteFile, Repository, SearchHit, Traits
from desktopchat.library.companions import PROJECTOR
from desktopchat.library.connection import explain_failure, explain_settings
from desktopchat.library.model_file import purpose_of
from desktopchat.library.offers import sort_out

_PUBLIC_HUB = "https://huggingface.co"
_TOKEN_ADVICE = "add an access token under Models > Get models, or set HF_TOKEN"
_SEARCH_RESULTS = 40
TIMEOUT_SECONDS = 20.0
_REFERENCE = re.compile(
    r"(?P<repository>[\w.-]+/[\w.-]+)"
    r"(?::(?P<tag>\S+)|/(?:blob|resolve|raw|tree)/(?P<branch>refs/[^/]+/[^/]+|[^/]+)(?:/(?P<path>.*))?|/)?",
    re.ASCII,
)


class Reference(NamedTuple):
    repository: str
    # A file, a folder or a quantisation.
    wanted: str = ""
    branch: str = ""


def _endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or _PUBLIC_HUB).rstrip("/")


def _before_request(request: httpx2.Request) -> None:
    if hf.constants.is_offline_mode():
        raise AppError("Downloads are switched off by HF_HUB_OFFLINE: unset it and try again.")
    # The library lists files with no time limit, and follows a next-page link to any host.
    request.extensions["timeout"] = httpx2.Timeout(TIMEOUT_SECONDS).as_dict()
    hub = httpx2.URL(_endpoint())
    if (request.url.scheme, request.url.host, request.url.port) != (hub.scheme, hub.host, hub.port):
        request.headers.pop("authorization", None)


def _after_response(response: httpx2.Response) -> None:
    # Raised here, because the library would sleep through these for minutes.
    if response.status_code == 429:
        raise AppError(f"The hub is rate-limiting this address: wait a few minutes, or {_TOKEN_ADVICE}.")
    if response.status_code >= 500:
        raise Unreachable(f"The hub has a problem of its own (HTTP {response.status_code}): try again later.")


def _new_client() -> httpx2.Client:
    try:
        return httpx2.Client(
            follow_redirects=True, event_hooks={"request": [_before_request], "response": [_after_response]}
        )
    except (ValueError, OSError, httpx2.InvalidURL) as error:
        raise explain_settings(error) from None


hf.set_client_factory(_new_client)
logging.getLogger("huggingface_hub").setLevel(logging.CRITICAL)


def parse_reference(text: str) -> Reference | None:
    """What a pasted name or address points at; None for words to search for."""
    text, shown_file = text.strip(), ""
    if re.match(r"(www\.)?(hf|huggingface)\.co/", text, re.IGNORECASE):
        text = f"https://{text}"
    if "://" in text or "?show_file_info=" in text:
        try:
            address = urlsplit(text)
        except ValueError:
            raise AppError("That address cannot be read: copy it again.") from None
        hubs = ("huggingface.co", "www.huggingface.co", "hf.co", urlsplit(_endpoint()).hostname)
        if "://" in text and address.hostname not in hubs:
            raise AppError("Only addresses on Hugging Face can be downloaded.")
        text, shown_file = address.path.strip("/"), parse_qs(address.query).get("show_file_info", [""])[0]
    # Unquoted only afterwards: a slash in a branch's name is written %2F.
    match = _REFERENCE.fullmatch(text)
    if not match or not all(map(is_safe_file_name, match["repository"].split("/"))):
        return None
    wanted, branch = shown_file or unquote(match["tag"] or match["path"] or ""), unquote(match["branch"] or "")
    return Reference(match["repository"], wanted, "" if branch == "main" else branch)


class Hub:
    def __init__(self, token_file: Path) -> None:
        saved = token_file.read_text("utf-8").strip() if token_file.is_file() else ""
        token = saved or hf.get_token() or ""
        # An error about a malformed header would quote it.
        if not re.fullmatch(r"[!-~]*", token):
            raise AppError("The access token holds characters that no token has: paste it again.")
        self._token = token or False
        self._api = hf.HfApi(endpoint=_endpoint(), token=self._token)

    def search(self, words: str) -> list[SearchHit]:
        with _explaining(""):
            models = self._api.list_models(
                filter="gguf",
                search=words,
                sort="downloads",
                limit=_SEARCH_RESULTS,
                expand=["gated", "downloads", "gguf", "pipeline_tag"],
            )
            return [SearchHit(model.id, model.downloads or 0, bool(model.gated), _traits(model)) for model in models]

    def repository(self, name: str, branch: str = "") -> Repository:
        with _explaining(name, branch):
            info = self._api.model_info(name, revision=branch or None)
            revision = info.sha or branch or "main"
            files = [
                RemoteFile(entry.path, entry.size, entry.lfs.sha256.lower() if entry.lfs else None)
                for entry in self._api.list_repo_tree(name, recursive=True, revision=revision)
                if isinstance(entry, hf.RepoFile)
            ]
        offers, companions = sort_out(name, revision, files, branch)
        if not offers:
            only = f", only {' and '.join(sorted(set(companions.values())))}" if companions else ""
            raise AppError(f"{name} has no GGUF or safetensors model{only}: search for a GGUF version of the model.")
        tagged = (tag.removeprefix("license:") for tag in info.tags or () if tag.startswith("license:"))
        licence = next(tagged, "") or str((info.card_data and info.card_data.license) or "")
        return Repository(
            name, licence, bool(info.gated), offers, companions, _traits(info, PROJECTOR in companions.values())
        )

    @contextmanager
    def stream(self, offer: Offer, file: RemoteFile, start: int) -> Iterator[httpx2.Response]:
        """Asks for the file from byte `start`. The server may send all of it anyway."""
        url = hf.hf_hub_url(offer.repository, file.path, revision=offer.revision, endpoint=_endpoint())
        headers = build_hf_headers(token=self._token) | {"Accept-Encoding": "identity"}
        headers |= {"Range": f"bytes={start}-"} if start else {}
        with _explaining(offer.repository), hf.get_session().stream("GET", url, headers=headers) as response:
            if response.status_code != 416:
                hf_raise_for_status(response)
            yield response


def _traits(info: hf.ModelInfo, has_projector: bool = False) -> Traits:
    has_projector = has_projector or info.pipeline_tag == "image-text-to-text"
    read = info.gguf if isinstance(info.gguf, dict) else {}
    # The hub reads one file of a repository, which may be a companion.
    read = {} if purpose_of(str(read.get("architecture"))) else read
    parameters = total if isinstance(total := read.get("total"), int) else 0
    return Traits(parameters, str(read.get("chat_template") or ""), has_projector)


@contextmanager
def _explaining(repository: str, branch: str = "") -> Iterator[None]:
    """The library's own messages quote signed addresses, so none of their text is passed on."""
    try:
        yield
    except errors.GatedRepoError:
        message = f"{repository} is gated: accept its terms at {_endpoint()}/{repository}, then {_TOKEN_ADVICE}."
        raise AppError(message) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise NotOnOffer(f"{repository} was not found: check its name or, if it is private, {_TOKEN_ADVICE}.") from None
    except (errors.RemoteEntryNotFoundError, errors.RevisionNotFoundError):
        if branch:
            raise AppError(f"{repository} has no branch or version called {branch}: check the address.") from None
        raise AppError(f"That file is no longer in {repository}: look the repository up again.") from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        advice = f"if the model is gated or private, {_TOKEN_ADVICE}" if status in (401, 403) else "check the name"
        raise NotOnOffer(f"The hub refused {repository or 'the search'} (HTTP {status}): {advice}.") from None
    except (httpx2.HTTPError, socksio.SOCKSError) as error:
        raise explain_failure(error, _endpoint()) from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise AppError("The hub's answer could not be read: check for a login page on this network.") from None
