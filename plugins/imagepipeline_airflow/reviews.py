"""Offers a model's review to those who may trigger its DAG, since a decision changes what that trains on."""

from functools import lru_cache
from typing import Annotated

from airflow.api_fastapi.core_api.security import GetUserDep
from fastapi import APIRouter, Depends, Request, Response

from imagepipeline.report.rendering import script
from imagepipeline.review import routes
from imagepipeline.review.desk import Desk
from imagepipeline_airflow.access import may_trigger
from imagepipeline_airflow.links import page_path
from imagepipeline_airflow.replies import Refusal
from imagepipeline_data.storage import Store

router = APIRouter()
_desk = lru_cache(maxsize=8)(Desk)


async def _request(request: Request, user: GetUserDep) -> routes.Request:
    query, headers = dict(request.query_params), dict(request.headers)
    return routes.Request(request.method, query, headers, await request.body(), user.get_name())


@router.api_route("/models/{name}/review", methods=["GET", "POST"])
def review(name: str, user: GetUserDep, request: Annotated[routes.Request, Depends(_request)]) -> Response:
    if not may_trigger(user, name):
        raise Refusal(
            403,
            "A review changes what the model is trained on, so it needs the right to trigger a DAG that "
            "trained it. Ask your Airflow's administrator for it.",
        )
    desk = _desk(Store.at(), name)
    if routes.is_for_the_page(request):
        trail = [("Models", page_path()), (name, page_path("models", name))]
        return Response(*routes.page(desk.name, trail, script(__package__, "frame.js")))
    return Response(*routes.answer(desk, request))
