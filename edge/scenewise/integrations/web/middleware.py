"""Request authorisation, error responses and security headers."""

import hmac
import logging
import re

from aiohttp import web

from scenewise.config.listener import is_loopback
from scenewise.config.settings import Settings
from scenewise.core.errors import InputError
from scenewise.integrations.web.endpoint import is_allowed_host, parse_host
from scenewise.integrations.web.passwords import hash_secret
from scenewise.integrations.web.route_helpers import (
    MAX_LESSON_BYTES,
    MAX_REQUEST_BYTES,
    PUBLIC_HANDLERS,
    Handler,
    HttpError,
    get_client_address,
    get_context,
    get_service,
    make_json_response,
)

log = logging.getLogger(__name__)

HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; object-src 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
SECURE_COOKIE_PREFIX = "__Secure-"
# A pairing token can neither create a token that outlasts it, nor reach this camera's members.
PATHS_DENIED_TO_PAIRINGS = ("/api/token", "/api/house", "/cameras/")
PROXY_HEADERS = ("Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP")


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    """Add the default security headers to `response`."""
    for name, value in HEADERS.items():
        response.headers.setdefault(name, value)
    response.headers["Server"] = "Scenewise"


@web.middleware
async def check_request(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Authorise `request`, call `handler`, and convert exceptions to JSON errors."""
    try:
        if get_context(request).endpoint.is_secure and not request.secure:
            return _redirect_to_https(request)
        _authorise_request(request)
        return await handler(request)
    except InputError as error:
        cause = {"code": error.code, "details": error.details} if error.code else {}
        return make_json_response({"error": str(error), **cause}, 400)
    except HttpError as error:
        cause = {"code": error.code} if error.code else {}
        response = make_json_response({"error": str(error), **cause}, error.status)
        response.headers.update(error.headers)
        return response
    except web.HTTPRequestEntityTooLarge:
        limits = f"{MAX_REQUEST_BYTES / 1e6:g} MB, and a lesson {MAX_LESSON_BYTES / 1e6:g} MB"
        return make_json_response({"error": f"a request can be at most {limits}"}, 413)
    except web.HTTPException as error:
        return make_json_response({"error": error.reason.lower()}, error.status)
    except ConnectionError:
        raise
    except Exception:
        log.exception("Unhandled error in the request for %r", request.path)
        return make_json_response({"error": "the camera failed to do that; its log says why"}, 500)


def is_signed_in(request: web.Request) -> bool:
    """Return whether `request` has a valid session or token, or no password is set."""
    web_state, password = get_context(request).web_state, get_service(request).settings.web_password
    if not password or _has_token(request):
        return True
    return any(
        web_state.has_session(key, get_session_scope(request, password))
        for key in get_session_keys(request)
    )


def get_bearer_token(request: web.Request) -> str:
    """Return the token in the Authorization header of `request`, or ""."""
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def get_session_keys(request: web.Request) -> list[str]:
    """Return the session keys in the cookies of `request`.

    The HTTPS cookie has a separate name, because HTTP responses cannot overwrite a Secure cookie.
    """
    name = get_context(request).web_state.cookie
    return [
        key
        for cookie_name, key in request.cookies.items()
        if cookie_name.removeprefix(SECURE_COOKIE_PREFIX) == name
    ]


def get_session_scope(request: web.Request, password: str) -> str:
    """Return the string that binds a session to `password` and the scheme of `request`."""
    return f"{request.scheme} {password}"


def _redirect_to_https(request: web.Request) -> web.Response:
    """Redirect only `/`, so that a script that sends its token over HTTP fails visibly."""
    if request.headers.get("X-Forwarded-Proto") == "https":  # a redirect would loop
        raise InputError("this camera uses HTTPS: set the proxy's upstream address to https://")
    is_known = is_allowed_host(parse_host(request.host), get_service(request).settings)
    if not (is_known and request.method == "GET" and request.path == "/"):
        raise InputError("this camera now uses HTTPS: open it with https://")
    # A Host header omits the default port of HTTP, which is not that of HTTPS.
    authority = request.host if re.search(r":\d+$", request.host) else f"{request.host}:80"
    return web.Response(status=307, headers={"Location": f"https://{authority}/"})


def _authorise_request(request: web.Request) -> None:
    settings = get_service(request).settings
    if not settings.web_password and not _is_local(request):
        raise HttpError(403, "this camera has no password yet: run `scenewise password` on it")
    if _has_token(request):  # browsers never attach it automatically, so CSRF does not apply
        is_pairing = get_context(request).is_pairing_token(get_bearer_token(request))
        if is_pairing and request.path.startswith(PATHS_DENIED_TO_PAIRINGS):
            raise HttpError(403, "do that on this camera's own page")
        return
    if not is_allowed_host(parse_host(request.headers.get("Host", "")), settings):
        advice = "add it to web_hosts" if settings.web_password else "use localhost"
        raise HttpError(403, f"the camera does not answer to this name: {advice}")
    if _is_cross_site(request, settings):
        raise HttpError(403, "requests from other sites are refused")
    if request.match_info.handler not in PUBLIC_HANDLERS and not is_signed_in(request):
        raise HttpError(401, "sign in, or send the token", {"WWW-Authenticate": "Bearer"})
    # A cross-site form can send a POST, but not with a JSON content type.
    if request.method == "POST" and request.content_type != "application/json":
        raise HttpError(415, "send Content-Type: application/json")


def _is_local(request: web.Request) -> bool:
    is_forwarded = any(name in request.headers for name in PROXY_HEADERS)
    return is_loopback(get_client_address(request)) and not is_forwarded


def _has_token(request: web.Request) -> bool:
    if not (token := get_bearer_token(request)):
        return False
    stored = get_service(request).settings.web_token or ""
    is_api_token = hmac.compare_digest(hash_secret(token).encode(), stored.encode())
    return is_api_token or get_context(request).is_pairing_token(token)


def _is_cross_site(request: web.Request, settings: Settings) -> bool:
    if relation := request.headers.get("Sec-Fetch-Site"):
        is_link = request.method == "GET" and request.path == "/"
        return relation not in ("same-origin", "none") and not is_link
    # Browsers send that header only over HTTPS and to localhost.
    origin = request.headers.get("Origin")
    if origin is None or origin.partition("://")[2] == request.headers.get("Host", ""):
        return False
    return parse_host(origin) not in map(parse_host, settings.web_hosts)
