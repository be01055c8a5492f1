"""`create_app` and `serve`: the ASGI application, and a server that runs it."""

import socket
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from passerby import __version__
from passerby.catalog.search import MAX_HITS, Catalog
from passerby.detection.config import DetectionConfig
from passerby.errors import PasserbyError
from passerby.inference.recognizer import load
from passerby.server import count_routes, hit_routes, image_routes, prediction_routes, search_routes
from passerby.server.admission import AdmissionControl
from passerby.server.context import ServerContext
from passerby.server.listener import create_server, open_listener
from passerby.server.middleware import TOKEN_ENV_VAR, SecurityMiddleware, is_loopback, resolve_token
from passerby.utils.atomic_io import StrPath
from passerby.utils.logging import logger

PAGE_DIRECTORY = Path(__file__).with_name("page")


def create_app(
    model: StrPath = "fast",
    catalog: StrPath | None = None,
    *,
    token: str | None = None,
    blur: bool = False,
    device: str = "auto",
    detector: StrPath = DetectionConfig.detector,
    every: float = DetectionConfig.every,
    side: int | None = DetectionConfig.side,
    min_score: float | None = DetectionConfig.min_score,
) -> FastAPI:
    """Return the ASGI application of the HTTP API and the web page.

    Args:
        model: A bundled model's name, a model directory or a hub id, for uploaded files.
        catalog: A catalog directory to search. Without one, the search routes return 404.
        token: The bearer token that clients must send: 12 or more ASCII characters, without
            spaces. Defaults to PASSERBY_TOKEN. Without a token, only clients that connect
            directly from loopback are served.
        blur: Pixelate heads in every image, clip and export that is served. It is implied if
            `catalog` was indexed with `blur`.
        device: Where the model runs, such as "cpu" or "cuda"; "auto" selects it.
        detector: "fast", or a hub id, directory or .onnx file. It is loaded on first use.
        every: Seconds between the video frames on which the detector runs.
        side: The detector's input size, as the shorter side in pixels. None selects it per input.
        min_score: The minimum detection confidence, from 0.2 to 1; None is the detector's own.

    Raises:
        PasserbyError: `token` is empty or too short, `model` or `catalog` cannot be opened, or a
            detection option is out of range.
    """
    token = resolve_token(token)
    detection = DetectionConfig(
        detector=detector, every=every, side=side, min_score=min_score, device=device
    )
    open_catalog = None if catalog is None else Catalog(catalog)
    recognizer = load(model, device=device)
    # FastAPI's documentation pages are disabled because they load third-party scripts.
    app = FastAPI(title="Passerby", version=__version__, docs_url=None, redoc_url=None)
    context = ServerContext(open_catalog, blur)
    predictor = prediction_routes.UploadPredictor(recognizer)
    app.include_router(prediction_routes.create_router(predictor, detection))
    app.include_router(image_routes.create_router(recognizer, predictor, detection, context))
    for routes in (search_routes, count_routes, hit_routes):
        app.include_router(routes.create_router(context))

    @app.exception_handler(PasserbyError)
    async def handle_passerby_error(_: Request, error: PasserbyError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 422)

    @app.get("/health")
    async def get_health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/about")
    def get_about() -> dict[str, Any]:
        """The version, the model's attributes, a summary of the catalog, and the settings."""
        summary = None
        if open_catalog is not None:
            summary = {
                "people": len(open_catalog),
                "attributes": open_catalog.attribute_names,
                "embeddings": open_catalog.has_embeddings,
            }
        return {
            "version": __version__,
            "attributes": recognizer.attributes,
            "catalog": summary,
            "blur": context.requires_blur(),
            "limits": {"hits": MAX_HITS, "export": search_routes.EXPORT_LIMITS},
        }

    get_about()  # Opens every shard, so that a corrupt one fails at startup.
    app.mount("/", StaticFiles(directory=PAGE_DIRECTORY, html=True))
    app.add_middleware(AdmissionControl)
    app.add_middleware(SecurityMiddleware, token=token)
    return app


def serve(
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    model: StrPath = "fast",
    catalog: StrPath | None = None,
    token: str | None = None,
    blur: bool = False,
    device: str = "auto",
    detector: StrPath = DetectionConfig.detector,
    every: float = DetectionConfig.every,
    side: int | None = DetectionConfig.side,
    min_score: float | None = DetectionConfig.min_score,
) -> None:
    """Serve the HTTP API and the web page until interrupted.

    Args:
        host: The address to listen on. Any but a loopback address requires a token.
        port: The TCP port; 0 selects a free one. The resulting URL is logged.
        model: A bundled model's name, a model directory or a hub id, for uploaded files.
        catalog: A catalog directory to search.
        token: The bearer token that clients must send. Defaults to PASSERBY_TOKEN.
        blur: Pixelate heads in every image, clip and export that is served. It is implied if
            `catalog` was indexed with `blur`.
        device: Where the model runs, such as "cpu" or "cuda"; "auto" selects it.
        detector: "fast", or a hub id, directory or .onnx file.
        every: Seconds between the video frames on which the detector runs.
        side: The detector's input size, as the shorter side in pixels. None selects it per input.
        min_score: The minimum detection confidence, from 0.2 to 1; None is the detector's own.

    Raises:
        PasserbyError: `host` requires a token, the address cannot be bound, or `create_app` fails.
    """
    token = resolve_token(token)
    if token is None and not is_loopback(host):
        raise PasserbyError(
            f"host={host} is not a loopback address, so it needs a token; set {TOKEN_ENV_VAR}"
        )
    app = create_app(
        model,
        catalog,
        token=token,
        blur=blur,
        device=device,
        detector=detector,
        every=every,
        side=side,
        min_score=min_score,
    )
    with open_listener(host, port) as listener:
        url_host = f"[{host}]" if listener.family == socket.AF_INET6 else host
        logger.info("Serving at http://%s:%d", url_host, listener.getsockname()[1])
        create_server(app).run([listener])
