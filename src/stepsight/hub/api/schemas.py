"""The request and reply schemas that several groups of routes share."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Generic, TypeVar

from pydantic import AfterValidator, AwareDatetime, BaseModel, Field
from sqlalchemy import ColumnElement, Select, func, select
from sqlalchemy.orm import Session

from stepsight.hub.types import Line, StrictModel

Item = TypeVar("Item")
YEAR_S = 366 * 24 * 3600


def _plausible(time: datetime) -> datetime:
    if not 1971 <= time.year <= 2999:
        raise ValueError("must lie between the years 1971 and 2999")
    return time


Time = Annotated[AwareDatetime, AfterValidator(_plausible)]
Seconds = Annotated[int, Field(ge=1, le=10 * YEAR_S, strict=True)]
Link = Annotated[str | None, Field(description="Its full address under the hub's public_url, if that is set")]


class ErrorReply(BaseModel):
    detail: str
    message: str | None = Field(None, description="For invalid input: the same for a person, without the API's keys")


class PageQuery(StrictModel):
    page: int = Field(1, ge=1, le=1_000_000)
    page_size: int = Field(50, ge=1, le=500)


class NameSearch(PageQuery):
    search: Line | None = Field(None, description="Part of the name")


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    total: int
    page: int
    page_size: int


def paginate(
    session: Session, query: Select[Any], paging: PageQuery, view: Callable[[Any], Item], *options: Any
) -> Page[Item]:
    total = session.scalar(select(func.count()).select_from(query.order_by(None).subquery())) or 0
    window = query.options(*options).limit(paging.page_size).offset((paging.page - 1) * paging.page_size)
    rows: Sequence[Any] = session.scalars(window).all()
    return Page(items=[view(row) for row in rows], total=total, page=paging.page, page_size=paging.page_size)


def contains_filter(column: Any, text: str | None) -> list[ColumnElement[bool]]:
    return [column.icontains(text, autoescape=True)] if text else []


def to_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(round(seconds, 3), UTC)


def to_optional_datetime(seconds: float | None) -> datetime | None:
    return None if seconds is None else to_datetime(seconds)
