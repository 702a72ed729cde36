"""Reading request bodies. Whatever gets past here can be stored by either database."""

from collections.abc import Iterable, Mapping
from typing import IO, Any

import msgspec
from rest_framework import parsers
from rest_framework.exceptions import ParseError
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request

DEEPEST = 20


class JSONParser(parsers.JSONParser):
    def parse(
        self, stream: IO[Any], media_type: str | None = None, parser_context: Mapping[str, Any] | None = None
    ) -> Any:
        try:
            data = msgspec.json.decode(stream.read().removeprefix(b"\xef\xbb\xbf"))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise ParseError(f"the body is not JSON: {error}") from error
        _check(data, "the body", 0)
        return data


def _check(value: Any, field: str, depth: int) -> None:
    if depth > DEEPEST:
        raise ParseError(f"{field} is nested over {DEEPEST} deep")
    if isinstance(value, str) and "\0" in value:
        raise ParseError(f"{field} holds a NUL character")
    if isinstance(value, dict):
        for key, item in value.items():
            _check(key, field, depth + 1)
            _check(item, field if depth else key[:100], depth + 1)
    elif isinstance(value, list):
        for item in value:
            _check(item, field, depth + 1)


class LenientNegotiation(DefaultContentNegotiation):
    """Each route has one format, so no Accept header is a reason to refuse, and `curl -d` needs no Content-Type."""

    def select_parser(self, request: Request, parsers: Iterable[parsers.BaseParser]) -> parsers.BaseParser | None:
        offered = list(parsers)
        return super().select_parser(request, offered) or offered[0]

    def select_renderer(
        self, request: Request, renderers: Iterable[BaseRenderer], format_suffix: str | None = None
    ) -> tuple[BaseRenderer, str]:
        first = next(iter(renderers))
        return first, first.media_type
