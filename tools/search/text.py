"""Text search on the web."""

from typing import Any

from mmagent.errors import ServiceError, ServiceFault
from mmagent.settings import Settings
from mmagent.stop import Stop
from mmagent.tools.extract import one_line
from mmagent.tools.search import pacing
from mmagent.tools.search.api import Api, complaint, list_at, text_at, value_at, without_markup
from mmagent.tools.search.results import Item, Results, web_results

REQUESTED = 10  # more than are shown, since duplicates are dropped


class Ddgs:
    """A keyless metasearch. It reports engines that block it just as it reports no results."""

    name = "ddgs"
    address = ""

    def __init__(self, settings: Settings) -> None:
        self._rate = settings.search_rate

    def search(self, query: str, stop: Stop) -> Results:
        for pause in (0, pacing.FIRST_RETRY_SECONDS):
            stop.sleep(pause)
            results = pacing.paced(lambda: self._ask(query), self.name, self._rate, stop)
            if results.items:
                return results
        return Results(note="No results, or the search engines declined to answer.", doubtful=True)

    def _ask(self, query: str) -> Results:
        from ddgs import DDGS
        from ddgs.exceptions import RatelimitException, TimeoutException

        try:
            rows = DDGS(timeout=10).text(query, max_results=REQUESTED)
        except Exception as error:  # its scrapers can fail in any way
            if str(error).startswith("No results"):
                return Results()
            faults: dict[type, ServiceFault] = {RatelimitException: "throttled", TimeoutException: "timeout"}
            problem = f"ddgs failed: {one_line(str(error), 200)}"
            raise ServiceError(problem, faults.get(type(error), "outage")) from None
        return web_results(
            Item(text_at(row, "title"), text_at(row, "href"), text_at(row, "body")) for row in rows
        )


class Searxng(Api):
    name = "searxng"
    path = "/search"

    def search(self, query: str, stop: Stop) -> Results:
        return self.call("GET", self._read, stop, params={"q": query, "format": "json"})

    def failure(self, status: int, detail: str, retry_after: float = 0.0) -> ServiceError:
        if status == 403:
            detail = "add json to search.formats in the instance's settings.yml"
        return super().failure(status, detail, retry_after)

    def _read(self, payload: dict[str, Any]) -> Results:
        if "results" not in payload:
            raise self.failure(200, complaint(payload) or "its reply has no list of results")
        items = [
            Item(
                text_at(row, "title"),
                text_at(row, "url"),
                text_at(row, "content"),
                text_at(row, "publishedDate").partition("T")[0],
            )
            for row in list_at(payload, "results")
        ]
        silent = [f"{text_at(row, 0)}: {text_at(row, 1)}" for row in list_at(payload, "unresponsive_engines")]
        if silent and not items:
            reasons = one_line(", ".join(silent), 200)
            raise ServiceError(f"searxng's engines did not answer ({reasons}).", _engine_fault(reasons))
        return web_results(items, text_at(payload, "answers", 0, "answer") or text_at(payload, "answers", 0))


class Serper(Api):
    name = "serper"
    default_address = "https://google.serper.dev"
    path = "/search"
    key_variables = ("SERPER_API_KEY", "SERPER_KEY")

    def search(self, query: str, stop: Stop) -> Results:
        body = {"q": query, "num": REQUESTED}
        return self.call("POST", self._read, stop, headers={"X-API-KEY": self.key}, json=body)

    def _read(self, payload: dict[str, Any]) -> Results:
        if "organic" not in payload and complaint(payload):
            raise self.failure(200, complaint(payload))
        answer = text_at(payload, "answerBox", "answer") or text_at(payload, "answerBox", "snippet")
        items = (
            Item(text_at(row, "title"), text_at(row, "link"), text_at(row, "snippet"), text_at(row, "date"))
            for row in list_at(payload, "organic") + list_at(payload, "topStories")
        )
        return web_results(items, answer and f"Featured answer: {answer}")


class Brave(Api):
    name = "brave"
    default_address = "https://api.search.brave.com"
    path = "/res/v1/web/search"
    key_variables = ("BRAVE_API_KEY", "BRAVE_SEARCH_API_KEY")

    def search(self, query: str, stop: Stop) -> Results:
        allowed = " ".join(query.split()[:50])[:400]
        headers = {"X-Subscription-Token": self.key}
        return self.call("GET", self._read, stop, params={"q": allowed, "count": REQUESTED}, headers=headers)

    def _read(self, payload: dict[str, Any]) -> Results:
        if value_at(payload, "error"):
            raise self.failure(200, complaint(payload))
        return web_results(
            Item(
                without_markup(text_at(row, "title")),
                text_at(row, "url"),
                without_markup(text_at(row, "description")),
                text_at(row, "page_age").partition("T")[0] or text_at(row, "age"),
            )
            for row in list_at(payload, "web", "results")
        )


def _engine_fault(reasons: str) -> ServiceFault:
    if "too many requests" in reasons.lower() or "captcha" in reasons.lower():
        return "throttled"
    return "timeout" if "timeout" in reasons.lower() else "outage"
