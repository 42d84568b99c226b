"""The `page` section."""

from typing import Annotated

from pydantic import Field

from spanscore.config.values import Section


class Page(Section):
    """The status page. It shows span text, so it is served on loopback only."""

    port: Annotated[int, Field(ge=0, le=65535)] = 9465
