"""Turns a file into text for a message."""

import logging
from pathlib import Path

from desktopchat.core.chat import MAX_MESSAGE_CHARACTERS
from desktopchat.core.errors import AppError
from desktopchat.core.files import read_text, valid_unicode
from desktopchat.core.parts import Document

_MAX_PDF_BYTES = 200_000_000


def read_attachment(path: Path) -> Document:
    text = _pdf_text(path) if path.suffix.lower() == ".pdf" else read_text(path)
    if not text.strip():
        raise AppError(f"{path.name} has no text" + (": it may be a scan." if path.suffix.lower() == ".pdf" else "."))
    if len(text) > MAX_MESSAGE_CHARACTERS:
        raise AppError(f"{path.name} has more than {MAX_MESSAGE_CHARACTERS:,} characters, the limit for a message.")
    return Document(valid_unicode(path.name), valid_unicode(text))


def _pdf_text(path: Path) -> str:
    import pypdf

    if path.stat().st_size > _MAX_PDF_BYTES:
        raise AppError(f"{path.name} is larger than the limit of {_MAX_PDF_BYTES // 1_000_000} MB for a PDF.")
    # Its warnings quote the document.
    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    pages, length = [], 0
    try:
        for page in pypdf.PdfReader(path).pages:
            pages.append(page.extract_text().strip())
            if (length := length + len(pages[-1])) > MAX_MESSAGE_CHARACTERS:
                break
    except (pypdf.errors.FileNotDecryptedError, pypdf.errors.DependencyError) as error:
        raise AppError(f"{path.name} is encrypted: save a copy without protection and attach that.") from error
    except Exception as error:  # A malformed PDF can raise nearly anything.
        raise AppError(f"{path.name} is not a readable PDF.") from error
    return "\n\n".join(pages)
