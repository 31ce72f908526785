"""The server's routes."""

import asyncio
import base64
import hmac
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus

import prometheus_client
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from imagepipeline.inference.model import Explanation, Model, Prediction
from imagepipeline.report.heat import heat_layer
from imagepipeline.serve import protocol
from imagepipeline.serve.admission import Admission, Ticket
from imagepipeline.serve.batching import Batcher, Explain, Pictures
from imagepipeline.serve.decoding import Decoding, Result
from imagepipeline.serve.following import Follower
from imagepipeline.serve.limits import Limits
from imagepipeline.serve.metrics import Metrics
from imagepipeline.serve.page import page
from imagepipeline_data.images.decode import Prepared

_CLIENT_LEFT = 499
"""As nginx counts it. Only the metrics see this status."""
_SMALLEST_BATCH, _BATCH_FOR_A_CORE = 32, 8


def make_app(follower: Follower, limits: Limits, admission: Admission, token: str | None) -> Starlette:
    server = _Server(follower, limits, admission, token)
    routes = [
        Route("/", server.root),
        Route("/health", server.health),
        Route("/metrics", server.metrics),
        Route("/v1/models", server.models),
        Route("/v1/models/{name}:predict", server.predict, methods=["POST"]),
        Route("/v1/models/{name}:explain", server.explain, methods=["POST"]),
        Route("/v1/models/{name}", server.metadata),
    ]
    handlers: dict[type, Callable[..., Awaitable[Response]]] = {HTTPException: _refusal, Exception: _failure}
    return Starlette(routes=routes, exception_handlers=handlers)


class _Server:
    def __init__(self, follower: Follower, limits: Limits, admission: Admission, token: str | None) -> None:
        self._follower, self._limits, self._admission, self._token = follower, limits, admission, token
        self._name, self._metrics = follower.name, Metrics(follower)
        self._metrics.in_progress.set_function(admission.__len__)
        self._parsing = ThreadPoolExecutor(1, "parsing")  # It holds the GIL, and several copies of a body.
        self._decoding = Decoding(limits, follower.threads)
        batch_size = max(_SMALLEST_BATCH, _BATCH_FOR_A_CORE * follower.threads)
        self._batcher = Batcher(batch_size, self._metrics.batches.observe)

    async def root(self, request: Request) -> Response:
        """A browser gets the page. KServe's client asks here whether the server lives."""
        if "text/html" in request.headers.get("accept", ""):
            return page()
        return await self.health(request)

    async def health(self, _: Request) -> Response:
        return JSONResponse({"status": "alive"})

    async def metrics(self, request: Request) -> Response:
        self._check_token(request)
        return Response(self._metrics.as_text(), media_type=prometheus_client.CONTENT_TYPE_LATEST)

    async def models(self, request: Request) -> Response:
        self._check_token(request)
        return JSONResponse({"models": [self._name]})

    async def metadata(self, request: Request) -> Response:
        model = self._model_for(request)
        stale = self._follower.trouble is not None
        state = {"name": self._name, "ready": True, "runtime": model.runtime, "stale": stale}
        return JSONResponse({**model.release.description, **state, "max_file_bytes": self._limits.file_bytes})

    async def predict(self, request: Request) -> Response:
        start = time.monotonic()
        with self._counted():
            model = self._model_for(request)
            predictions = await self._predictions(model, request)
        self._metrics.seconds.observe(time.monotonic() - start)
        self._metrics.count(model, predictions)
        return JSONResponse({"name": self._name, "version": model.version, "predictions": predictions})

    async def explain(self, request: Request) -> Response:
        """Never looks for neighbours: the training pictures and their names are not the client's to see."""
        with self._counted():
            model, label = self._model_for(request), request.query_params.get("label")
            if label not in (None, *model.classes):
                raise HTTPException(HTTPStatus.BAD_REQUEST, f'"{self._name}" has no class "{label}".')
            explanations = await self._predictions(
                model, request, partial(_maps, model, label, "pictures" in request.query_params)
            )
        return JSONResponse({"name": self._name, "version": model.version, "explanations": explanations})

    @contextmanager
    def _counted(self) -> Iterator[None]:
        status = int(HTTPStatus.INTERNAL_SERVER_ERROR)
        try:
            yield
            status = HTTPStatus.OK
        except HTTPException as refusal:
            status = refusal.status_code
            _forget_frames(refusal)
            raise
        finally:
            self._metrics.requests.labels(int(status)).inc()

    async def _predictions(
        self, model: Model, request: Request, explain: Explain | None = None
    ) -> list[Prediction]:
        async with self._admission.ticket() as ticket:
            try:
                body = await protocol.read_body(request, self._limits, partial(self._admission.hold, ticket))
            except ClientDisconnect:
                raise _client_left() from None
            watching = asyncio.create_task(_end_when_client_leaves(request, ticket))
            try:
                self._admission.seat(ticket)
                files = await asyncio.wrap_future(self._parsing.submit(protocol.files_in, body, self._limits))
                body.clear()
                pictures = await self._decoding.prepare(ticket, files, model.release.classifier.recipe)
                files.clear()  # The request may wait long for the model.
                self._admission.hold(ticket, 0)
                predictions = await asyncio.wrap_future(self._batcher.submit(model, pictures, explain))
                if "pictures" in request.query_params:
                    _add_pictures(predictions, pictures)
                return predictions
            finally:
                watching.cancel()

    def _model_for(self, request: Request) -> Model:
        self._check_token(request)
        if request.path_params["name"] != self._name:
            problem = f'This server has only the model "{self._name}". Its --name gives it another name.'
            raise HTTPException(HTTPStatus.NOT_FOUND, problem)
        return self._follower.model

    def _check_token(self, request: Request) -> None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.strip().encode("latin-1"), (self._token or "").encode())
        if self._token and not (is_right and scheme.lower() == "bearer"):
            problem = "Send the server's token, as the header `Authorization: Bearer TOKEN`."
            raise HTTPException(HTTPStatus.UNAUTHORIZED, problem, {"WWW-Authenticate": "Bearer"})


def _maps(model: Model, label: str | None, drawn: bool, pictures: Pictures) -> list[Explanation]:
    explanations = model.explain_prepared(pictures, label, neighbours=0)
    for each in explanations:
        if drawn and "map" in each:
            each["heat"] = heat_layer(each["map"])
    return explanations


def _add_pictures(predictions: list[Prediction], pictures: list[Result]) -> None:
    for prediction, picture in zip(predictions, pictures, strict=True):
        if isinstance(picture, Prepared):
            prediction["picture"] = base64.b64encode(picture.jpeg).decode()


async def _end_when_client_leaves(request: Request, ticket: Ticket) -> None:
    await request.receive()  # After the body, nothing else can come.
    ticket.end(_client_left())


def _forget_frames(error: BaseException | None) -> None:
    """They hold the request's body, often in a cycle that only a rare full collection would free."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def _client_left() -> HTTPException:
    return HTTPException(_CLIENT_LEFT, "The client has left.")


async def _refusal(_: Request, error: HTTPException) -> Response:
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)


async def _failure(_: Request, __: Exception) -> Response:
    return JSONResponse({"error": "The server failed. Its log says why."}, HTTPStatus.INTERNAL_SERVER_ERROR)
