"""A client of the REST API, and tokens such as a portal or an identity provider would sign."""

import base64
import hmac
import http.client
import json
import re
import subprocess
import time

import tomllib


class Api:
    """`address` is a host and a port. Each request has a connection of its own."""

    def __init__(self, address, token, connect=http.client.HTTPConnection):
        self.address, self.token, self.connect = address, token, connect

    @classmethod
    def of(cls, cluster, options="", host=None):
        listed_host, port = tomllib.loads(cluster.conf.read_text())["rest"]["listen"].split(":")
        return cls((host or listed_host, int(port)), token(cluster, options))

    def with_token(self, other):
        return Api(self.address, other, self.connect)

    def send(self, method, route, body=None, version="v0.0.45", headers=()):
        """The status and the reply. `route` has no version in it."""
        connection = self.connect(*self.address, timeout=120)
        try:
            path = route if route.startswith("/") else "/" + route.replace("/", f"/{version}/", 1)
            text = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
            connection.request(method, path, text, {"X-SLURM-USER-TOKEN": self.token, **dict(headers)})
            reply = connection.getresponse()
            return reply.status, json.load(reply)
        finally:
            connection.close()

    def ok(self, method, route, body=None, **options):
        """The reply to a request that must succeed without a warning."""
        status, reply = self.send(method, route, body, **options)
        assert (status, reply["errors"], reply["warnings"]) == (200, [], []), (route, status, reply)
        return reply

    def get(self, route, **options):
        return self.ok("GET", route, **options)

    def refusal(self, method, route, body=None, **options):
        """The status, the error's number and its description."""
        status, reply = self.send(method, route, body, **options)
        assert reply["errors"], (route, reply)
        return status, reply["errors"][0]["error_number"], reply["errors"][0]["description"]

    def status(self):
        return self.send("GET", "slurm/ping")[0]


def token(shell, options="", prefix=""):
    return shell.out(f"{prefix} scontrol token {options}").removeprefix("SLURM_JWT=")


def job(shell, commands="true", **fields):
    """The body of a submission that runs in the shell's folder and writes to `out`."""
    return {"job": {"script": f"#!/bin/bash\n{commands}", "environment": [f"PATH={shell.env['PATH']}"],
                    "current_working_directory": str(shell.folder), "standard_output": "out", **fields}}


def base64url(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def signed(sign, header, claims):
    """Good for ten minutes, unless the claims say otherwise. A claim that is None is left out."""
    claims = {"iat": int(time.time()), "exp": int(time.time()) + 600, **claims}
    parts = [header, {name: value for name, value in claims.items() if value is not None}]
    text = ".".join(base64url(json.dumps(part).encode()) for part in parts)
    return f"{text}.{base64url(sign(text.encode()))}"


def hs256(key, **claims):
    return signed(lambda text: hmac.digest(key, text, "sha256"), {"alg": "HS256", "typ": "JWT"}, claims)


class Provider:
    """An identity provider with one RSA key."""

    def __init__(self, shell, name):
        self.name, self.file = name, shell.folder / f"{name}.pem"
        shell.out(f"openssl genrsa -out {self.file} 2048")
        modulus = re.fullmatch("Modulus=(.*)", shell.out(f"openssl rsa -in {self.file} -noout -modulus"))[1]
        self.jwk = {"kty": "RSA", "kid": name, "use": "sig", "n": base64url(bytes.fromhex(modulus)), "e": "AQAB"}

    def token(self, **claims):
        def sign(text):
            return subprocess.check_output(["openssl", "dgst", "-sha256", "-sign", self.file], input=text)
        return signed(sign, {"alg": "RS256", "kid": self.name}, claims)
