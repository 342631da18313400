"""What a broker with OAUTHBEARER needs around it: an OpenID provider, or a stand-in for IAM."""

from __future__ import annotations

import base64
import math
import time
import uuid
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from harness import Loopback, Request
from joserfc import jwt
from joserfc.jwk import RSAKey

ISSUER, AUDIENCE = "https://issuer.test", "kafka"


def listener_properties(validator: str) -> str:
    """Turns the secure listener of `scripts/kafka` over to OAUTHBEARER."""
    module = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"
    return f"""
        sasl.enabled.mechanisms=OAUTHBEARER
        listener.name.sasl_ssl.oauthbearer.sasl.jaas.config={module} required;
        listener.name.sasl_ssl.oauthbearer.sasl.server.callback.handler.class={validator}
        # With any limit, a session also ends when its token does.
        listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms=3600000
    """


class KeyServer(Loopback):
    """Publishes the key that signs tokens, as a JWKS."""

    def __init__(self) -> None:
        self.key = RSAKey.generate_key(2048, {"kid": "only", "use": "sig", "alg": "RS256"})
        super().__init__()

    def respond(self, request: Request) -> tuple[int, Any]:
        return 200, {"keys": [self.key.as_dict(private=False)]}


class TokenServer(Loopback):
    """Grants JWTs to one client, for its credentials."""

    secret = "oidc-secret-7be1d03a"

    def __init__(self, key: RSAKey, client: str, port: int) -> None:
        self.key, self.client = key, client
        self.lifetime = 3600
        # What to answer in place of a token.
        self.refusal: tuple[int, Any] | None = None
        self.forms: list[dict[str, str]] = []
        self.tokens: list[str] = []
        super().__init__(port)

    def respond(self, request: Request) -> tuple[int, Any]:
        form = dict(parse_qsl(request.body.decode()))
        self.forms.append(form)
        login = base64.b64encode(f"{self.client}:{self.secret}".encode()).decode()
        if self.refusal:
            return self.refusal
        if request.headers["Authorization"] != f"Basic {login}":
            return 401, {"error": "invalid_client", "error_description": "Unknown credentials"}
        is_form = request.headers.get_content_type() == "application/x-www-form-urlencoded"
        if not is_form or form.get("grant_type") != "client_credentials":
            return 400, {"error": "unsupported_grant_type"}
        now = time.time()
        claims = {"iss": ISSUER, "aud": AUDIENCE, "sub": self.client, "jti": uuid.uuid4().hex}
        times = {"iat": int(now), "exp": math.ceil(now) + self.lifetime}
        token = jwt.encode({"alg": "RS256", "kid": "only"}, claims | times, self.key)
        self.tokens.append(token)
        return 200, {"access_token": token, "token_type": "Bearer", "expires_in": self.lifetime}


class Identity(NamedTuple):
    access_key: str
    secret_key: str
    session_token: str | None


class Login(NamedTuple):
    access_key: str
    region: str
    token: str


class Iam(Loopback):
    """Accepts an MSK token if botocore, given the same time and identity, signs the same URL."""

    def __init__(self) -> None:
        self._identities: dict[str, Identity] = {}
        self.logins: list[Login] = []
        super().__init__()

    def new_identity(self, *, temporary: bool) -> Identity:
        access_key = ("ASIA" if temporary else "AKIA") + uuid.uuid4().hex[:16].upper()
        # Real ones are base64, and so have characters that a URL must escape.
        session_token = f"session/{uuid.uuid4().hex}+token==" if temporary else None
        identity = Identity(access_key, f"secret/{uuid.uuid4().hex}+", session_token)
        self._identities[access_key] = identity
        return identity

    def respond(self, request: Request) -> tuple[int, Any]:
        try:
            return 200, self._check(request.body.decode())
        except (AssertionError, KeyError, ValueError) as flaw:
            print(f"IAM refuses a token: {flaw!r}")
            return 403, None

    def _check(self, token: str) -> int:
        """Returns when the token expires, in milliseconds."""
        assert not set(token) & set("+/="), "it is not unpadded base64url"
        url = urlsplit(base64.urlsafe_b64decode(token + "==").decode())
        given = dict(parse_qsl(url.query, strict_parsing=True))
        access_key, _, region, *_ = given["X-Amz-Credential"].split("/")
        endpoint = f"https://kafka.{region}.amazonaws.com/"
        assert url._replace(query="").geturl() == endpoint, url
        # AWS's signers add it after signing.
        assert given.pop("User-Agent")

        lifetime = int(given["X-Amz-Expires"])
        credentials = Credentials(*self._identities[access_key])
        signer: Any = SigV4QueryAuth(credentials, "kafka-cluster", region, lifetime)
        expected = AWSRequest("GET", endpoint, params={"Action": "kafka-cluster:Connect"})
        # The steps of `add_auth`, which would take the time from the clock.
        expected.context["timestamp"] = given["X-Amz-Date"]
        signer._modify_request_before_signing(expected)
        text = signer.string_to_sign(expected, signer.canonical_request(expected))
        signer._inject_signature_to_request(expected, signer.signature(text, expected))
        assert given == dict(parse_qsl(urlsplit(expected.url or "").query)), (given, expected.url)

        signed = datetime.strptime(given["X-Amz-Date"], "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)
        assert lifetime <= 900 and -5 < time.time() - signed.timestamp() < lifetime, "it is stale"
        self.logins.append(Login(access_key, region, token))
        return int(signed.timestamp() + lifetime) * 1000


class ContainerAgent(Loopback):
    """Hands out a role's credentials, as ECS and EKS Pod Identity do."""

    authorization = "pod-identity-55c1"

    def __init__(self, identity: Identity) -> None:
        self.identity: Identity | None = identity
        super().__init__()

    def respond(self, request: Request) -> tuple[int, Any]:
        if self.identity is None or request.headers["Authorization"] != self.authorization:
            return 403, {"message": "no role is associated"}
        expiry = datetime.fromtimestamp(time.time() + 3600, UTC)
        return 200, {
            "AccessKeyId": self.identity.access_key,
            "SecretAccessKey": self.identity.secret_key,
            "Token": self.identity.session_token,
            "Expiration": expiry.strftime("%Y-%m-%dT%H:%M:%SZ"),
        }
