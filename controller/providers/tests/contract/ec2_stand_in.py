"""Just enough of EC2's query interface, on loopback: room for three instances, and one to a page.

It prints its port. Files in the folder that it is given switch on its habits; see ec2.rs.
"""

import base64
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

FOLDER = Path(sys.argv[1])
CAPACITY = 3
instances = []
by_client_token = {}


class Refusal(Exception):
    """An HTTP status, an error code and a message."""


def once(habit):
    on = (FOLDER / habit).exists()
    (FOLDER / habit).unlink(missing_ok=True)
    return on


def numbered(query, pattern):
    return [query[pattern.format(n)] for n in range(1, len(query)) if pattern.format(n) in query]


def known():
    return [] if (FOLDER / "lag").exists() else instances


def instances_set(some):
    def item(one):
        tags = "".join(f"<item><key>{escape(k)}</key><value>{escape(v)}</value></item>" for k, v in one["tags"].items())
        return (f"<item><instanceId>{one['id']}</instanceId><amiLaunchIndex>{one['index']}</amiLaunchIndex>"
                f"<instanceState><name>{one['state']}</name></instanceState><tagSet>{tags}</tagSet></item>")

    return f"<instancesSet>{''.join(map(item, some))}</instancesSet>"


def run_instances(query):
    if query["ClientToken"] not in by_client_token:
        if query.get("InstanceType") == "no.such":
            raise Refusal(400, "InvalidParameterValue", "no such type")
        free = CAPACITY - sum(one["state"] == "running" for one in instances)
        if query.get("InstanceType") == "sold.out" or free < int(query["MinCount"]):
            raise Refusal(500, "InsufficientInstanceCapacity", "not enough")
        tags = dict(zip(*(numbered(query, "TagSpecification.1.Tag.{}." + part) for part in ["Key", "Value"])))
        count = min(free, int(query["MaxCount"]))
        new = [{"id": f"i-{len(instances) + i}", "index": i, "state": "running", "tags": tags} for i in range(count)]
        instances.extend(new)
        by_client_token[query["ClientToken"]] = new
        with (FOLDER / "launched").open("a") as log:
            log.writelines(f"{key}={value}\n" for key, value in query.items())
            log.write(base64.b64decode(query["UserData"]).decode())
    return None if once("lose-reply-once") else instances_set(by_client_token[query["ClientToken"]])


def describe_instances(query):
    wanted = dict(zip(numbered(query, "Filter.{}.Name"), numbered(query, "Filter.{}.Value.1")))
    found = [one for one in known() if all(one["tags"].get(k.removeprefix("tag:")) == v for k, v in wanted.items())]
    at = int(query.get("NextToken", 0))
    more = f"<nextToken>{at + 1}</nextToken>" if at + 1 < len(found) else ""
    return f"<reservationSet><item>{instances_set(found[at:at + 1])}</item></reservationSet>{more}"


def terminate_instances(query):
    ids = numbered(query, "InstanceId.{}")
    if set(ids) - {one["id"] for one in known()}:
        raise Refusal(400, "InvalidInstanceID.NotFound", "no such instance")
    for one in instances:
        one["state"] = "terminated" if one["id"] in ids else one["state"]
    return ""


def describe_spot_instance_requests(_query):
    marked = instances if (FOLDER / "notice").exists() else []
    items = "".join(f"<item><instanceId>{one['id']}</instanceId></item>" for one in marked)
    return f"<spotInstanceRequestSet>{items}</spotInstanceRequestSet>"


ACTIONS = {
    "RunInstances": run_instances,
    "DescribeInstances": describe_instances,
    "TerminateInstances": terminate_instances,
    "DescribeSpotInstanceRequests": describe_spot_instance_requests,
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        query = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        action = query["Action"]
        try:
            if once("throttle-once"):
                raise Refusal(503, "RequestLimitExceeded", "slow down")
            inside = ACTIONS[action](query)
            if inside is None:
                return
            status, body = 200, f"<{action}Response>{inside}</{action}Response>"
        except Refusal as refusal:
            status, code, message = refusal.args
            error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
            body = f"<Response><Errors>{error}</Errors></Response>"
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_arguments):
        pass


server = HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
