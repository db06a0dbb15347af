"""The two pages for people: the playground and the API's docs. Neither asks another host."""

from pathlib import Path

from fastapi import FastAPI, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

_STATIC = Path(__file__).with_name("static")
_OWN_FILES_ONLY = {"Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'"}


def mount_playground(app: FastAPI) -> None:
    """Serve `/`, `/docs` and their files, on an app that was built with `docs_url=None`.

    Every link is relative, so the pages also work behind a proxy that adds a prefix.
    """

    @app.get("/", include_in_schema=False)
    async def playground() -> Response:
        return FileResponse(_STATIC / "index.html", headers=_OWN_FILES_ONLY)

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return get_swagger_ui_html(
            openapi_url="openapi.json",
            title=f"{app.title} API",
            swagger_js_url="static/swagger/swagger-ui-bundle.js",
            swagger_css_url="static/docs.css",
            swagger_favicon_url="static/icon.svg",
            swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
        )

    app.mount("/static/swagger", StaticFiles(packages=[("fastapi_offline", "static")]))
    app.mount("/static", StaticFiles(directory=_STATIC))
