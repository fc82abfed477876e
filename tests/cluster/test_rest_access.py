"""Who gets into the REST API: tokens, TLS, limits, and several controllers."""

import functools
import getpass
import http.client
import json
import os
import signal
import socket
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from frame import BIN, Case, in_lab, needs, until
from rest import Api, Provider, hs256, job, token

USER = getpass.getuser()
NODES = '[groups.a]\nnodes = "n1"\n[partitions.p]\ngroups = ["a"]\ndefault = true\n'


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Alone(Case):
    """A controller with no nodes, since `muster up` takes none of the paths of `[rest]`."""

    def configure(self, shell, rest):
        self.port = free_port()
        table = "" if rest is None else f'[rest]\nlisten = "127.0.0.1:{self.port}"\n{rest}\n'
        shell.write("muster.toml", f'listen = "127.0.0.1"\nport = {free_port()}\nstate_dir = "{shell.folder}/state"\n'
                                   f'run_dir = "{shell.folder}"\n{table}{NODES}')
        shell.out("test -e muster.key || muster keygen muster.key")
        shell.env["MUSTER_SOCKET"] = str(shell.folder / "controller.sock")

    def start(self, shell, rest):
        self.configure(shell, rest)
        with open(shell.folder / "log", "a") as log:
            process = subprocess.Popen([BIN / "musterctld", "--conf", shell.folder / "muster.toml"], stderr=log,
                                       env={**shell.env, "MUSTER_LOG": "debug"})
        self.addCleanup(process.wait)
        self.addCleanup(process.terminate)
        until(lambda: shell.run("scontrol ping").returncode, 0)
        return process


class Tokens(Alone):
    def test_there_is_no_api_and_no_token_without_the_table(self):
        shell = self.shell()
        self.start(shell, None)
        self.assertIn("add the line [rest]", shell.refusal("scontrol token"))
        self.assertEqual(list(shell.folder.glob("state/*.key")), [])

    def test_the_key_is_made_when_missing_is_never_the_clusters_and_can_be_replaced(self):
        shell = self.shell()
        self.start(shell, "")
        api = Api(("127.0.0.1", self.port), token(shell))
        key = shell.folder / "state/rest.key"
        self.assertEqual((key.stat().st_mode & 0o777, api.status()), (0o600, 200))
        self.assertEqual(api.with_token(hs256(key.read_bytes(), sun=USER)).status(), 200)
        self.assertEqual(api.with_token(hs256((shell.folder / "muster.key").read_bytes(), sun=USER)).status(), 511)
        for claims in [{"exp": None}, {"exp": "4000000000"}, {"nbf": 4_000_000_000}, {"sun": None}, {"sun": "no-such-user"}]:
            self.assertEqual(api.with_token(hs256(key.read_bytes(), **{"sun": USER, **claims})).status(), 511, claims)

        for spoil, words in [("chmod 644 state/rest.key", "open to other users"),
                             ("cp -p muster.key state/rest.key", "the cluster's key"), ("echo short >state/rest.key", "32 to")]:
            shell.out(spoil)
            until(lambda: shell.run("scontrol token").stderr, lambda said, words=words: words in said)
            self.assertEqual(api.status(), 503)
        key.unlink()
        until(api.status, 511)
        self.assertEqual(api.with_token(token(shell)).status(), 200)
        self.assertNotIn(api.token.rsplit(".", 1)[1], shell.read("log"))

    def test_revoked_tokens_stay_so_after_a_restart_and_new_ones_work_at_once(self):
        shell = self.shell()
        process = self.start(shell, "")
        own, others = token(shell, "lifespan=infinite"), token(shell, "username=nobody")
        key = (shell.folder / "state/rest.key").read_bytes()
        of_portal, undated = hs256(key, sun=USER), hs256(key, sun=USER, iat=None)
        self.assertIn(f"that {USER} has had", shell.out("scontrol token revoke"))
        tokens = [own, of_portal, undated, others, token(shell), hs256(key, sun=USER)]
        process.kill()
        process.wait()
        self.start(shell, "")
        self.assertEqual([Api(("127.0.0.1", self.port), each).status() for each in tokens], [511] * 3 + [200] * 3)

    @in_lab("--nodes 1", conf="AuthAltTypes=auth/jwt\nAuthAltParameters=max_token_lifespan=60")
    def test_a_user_is_held_to_the_sites_lifespan_and_to_their_own_groups(self, lab):
        self.assertIn("the longest is 60 seconds", lab.refusal("as-user user1 scontrol token lifespan=infinite"))
        self.assertIn("Invalid user id", lab.refusal("as-user user1 scontrol token revoke username=user2"))
        api = Api(("127.0.0.1", 6820), token(lab, prefix="as-user user1"))
        self.assertEqual(api.refusal("POST", "slurm/job/submit", job(lab, group_id=0))[:2], (422, 2113))
        self.assertEqual(api.refusal("POST", "slurm/job/submit", job(lab, admin_comment="mine"))[:2], (422, 2002))
        api.ok("POST", "slurm/job/submit", job(lab, "id -un; srun id -gn", user_id="user1", group_id="user1"))
        until(lambda: lab.read("out"), "user1\nuser1\n")

    @in_lab("--nodes 1", conf="AuthAltTypes=auth/jwt")
    def test_the_jobs_of_a_user_who_has_left_are_cancelled_by_name(self, lab):
        stays, goes = (lab.submit("-H --wrap true", user) for user in ["user1", "user2"])
        lab.out("grep -v ^user2: /etc/passwd >passwd; cat passwd >/etc/passwd")
        api = Api(("127.0.0.1", 6820), token(lab))
        for body in [{"user_name": "user3"}, {"user_name": "user1,user3"}, {"user_name": " 'user2'"},
                     {"user_name": "user2", "user_id": "user1"}]:
            self.assertIn("Invalid user", api.refusal("DELETE", "slurm/jobs", body)[2])
        api.ok("DELETE", "slurm/jobs", {"user_name": "user2"})
        self.assertEqual([lab.state(stays), lab.state(goes)], ["PENDING", "CANCELLED"])

    @needs("openssl")
    def test_an_identity_providers_token_must_be_for_this_service_and_not_for_root(self):
        shell = self.shell()
        first, second = Provider(shell, "first"), Provider(shell, "second")
        jwks = shell.write("jwks.json", "\ufeff" + json.dumps({"keys": [{"kty": "EC"}, first.jwk]}))
        self.start(shell, f'jwks_file = "{jwks}"\nuser_claim = "login"\naudience = "hpc"\nissuer = "https://id"')
        good = {"login": "nobody", "aud": ["mail", "hpc"], "iss": "https://id"}
        api = Api(("127.0.0.1", self.port), first.token(**good))
        self.assertEqual(api.get("slurm/ping")["meta"]["client"]["user"], "nobody")
        for claims in [{"aud": "mail"}, {"aud": None}, {"iss": "https://other"}, {"login": "root"},
                       {"login": None, "sun": "nobody"}, {"exp": int(time.time()) - 5}]:
            self.assertEqual(api.with_token(first.token(**good | claims)).status(), 511, claims)
        self.assertEqual(api.with_token(hs256(jwks.read_bytes(), sun="nobody")).status(), 511)
        later = api.with_token(second.token(**good))
        self.assertEqual(later.status(), 511)
        jwks.write_text(json.dumps({"keys": [second.jwk]}))
        until(lambda: (api.status(), later.status()), (511, 200))


class Listening(Alone):
    def test_another_address_than_loopback_takes_tls_or_a_word_on_the_proxy(self):
        shell = self.shell()
        self.configure(shell, "")
        shell.out(f"sed -i s/127.0.0.1:{self.port}/0.0.0.0:6820/ muster.toml")
        self.assertRegex(shell.refusal("muster check muster.toml"), "rest.listen.*behind_tls_proxy")
        shell.out("sed -i '/^.rest.$/a behind_tls_proxy = true' muster.toml; muster check muster.toml")

    @needs("openssl")
    def test_it_speaks_only_tls_and_takes_up_a_certificate_that_comes_late_or_is_renewed(self):
        shell = self.shell()
        make = ("openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test "
                "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem")
        self.start(shell, f'tls_certificate = "{shell.folder}/cert.pem"\ntls_key = "{shell.folder}/key.pem"')
        self.assertIn("cannot use rest.tls_certificate", shell.read("log"))
        self.assertIn("the REST API needs", shell.run("muster check muster.toml").stderr)
        self.assertRaises(OSError, Api(("127.0.0.1", self.port), token(shell)).status)
        shell.out(make)

        def status():
            trusting = ssl.create_default_context(cafile=shell.folder / "cert.pem")
            try:
                return Api(("127.0.0.1", self.port), token(shell), functools.partial(http.client.HTTPSConnection, context=trusting)).status()
            except OSError:
                return None
        until(status, 200)
        self.assertRaises((OSError, http.client.HTTPException), Api(("127.0.0.1", self.port), token(shell)).status)
        shell.out(make)
        until(status, 200)


class Limits(Case):
    def test_a_body_past_a_limit_is_refused(self):
        api = Api.of(self.up("-N1"))
        for body, status in [(b"[" * 33 + b"]" * 33, 400), (b'{"a": [' + b"0," * 100_000 + b"0]}", 413), (b"\xff", 400)]:
            self.assertEqual(api.refusal("POST", "slurm/job/submit", body)[0], status)
        self.assertEqual(api.refusal("POST", "slurm/job/submit", b"", headers={"Content-Length": str(17 << 20)})[0], 413)
        self.assertEqual(api.refusal("PUT", "slurm/job/submit")[0], 405)

    def test_a_user_over_the_rate_is_refused_and_another_is_not(self):
        cluster = self.up(config=f'[rest]\nlisten = "127.0.0.1:{free_port()}"\nrequests_per_second = 1\n{NODES}')
        api = Api.of(cluster)
        with ThreadPoolExecutor(20) as pool:
            self.assertEqual(set(pool.map(lambda _: api.status(), range(20))), {200, 429})
        self.assertEqual(api.send("GET", "slurm/ping", headers={"X-SLURM-USER-NAME": "nobody"})[0], 200)

        cluster.out("scontrol token revoke username=nobody")
        revoked, fresh = api.with_token(hs256((cluster.dir / "state/rest.key").read_bytes(), sun="nobody", iat=1)), Api.of(cluster, "username=nobody")
        with ThreadPoolExecutor(20) as pool:
            until(lambda: 429 in pool.map(lambda _: revoked.status(), range(20)))
        self.assertEqual(fresh.status(), 200)

    def test_idle_connections_and_one_users_slow_bodies_hold_up_nobody_else(self):
        cluster = self.up("-N1")
        api = Api.of(cluster)
        slow = f"POST /slurm/v0.0.45/job/submit HTTP/1.1\\r\\nX-SLURM-USER-TOKEN: {token(cluster, 'username=nobody')}\\r\\n"
        host, port = api.address
        # In processes of their own, since one may not have so many descriptors.
        hold = f"for _ in $(seq 750); do exec {{fd}}<>/dev/tcp/{host}/{port}; printf '%b' \"$1\" >&$fd; done; echo open; read -r"
        for text in [slow + "Content-Length: 9\\r\\n\\r\\n", "", "GET /", ""]:
            holder = self.enterContext(subprocess.Popen(["bash", "-c", hold, "-", text], stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            self.assertEqual(holder.stdout.readline(), b"open\n")
        self.assertEqual(api.status(), 200)

    def test_a_list_that_breaks_off_is_not_taken_for_whole(self):
        cluster = self.up("--controllers 3 -N1")
        # Far more than the buffers between the leader and the client hold.
        first, long = Api.of(cluster), dict.fromkeys(["comment", "name", "standard_output", "standard_error"], "x" * 4000)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda n: first.ok("POST", "slurm/job/submit", job(cluster, hold=True, nice=n, **long)), range(600)))
        pings = cluster.json("scontrol --json ping")["pings"]
        [leader] = [at for at, ping in enumerate(pings) if ping["role"] == "leader"]
        api = Api.of(cluster, host=pings[leader - 1]["hostname"])
        self.assertEqual(len(api.get("slurm/jobs")["jobs"]), 600)
        connection = http.client.HTTPConnection(*api.address)
        connection.sock = socket.socket()
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.sock.connect(api.address)
        self.addCleanup(connection.close)
        connection.request("GET", "/slurm/v0.0.45/jobs", headers={"X-SLURM-USER-TOKEN": api.token})
        reply = connection.getresponse()
        cluster.kill_controller(controller(leader))
        self.assertRaises((http.client.IncompleteRead, ConnectionError), reply.read)


def controller(index):
    return f"musterctld-{index + 1}" if index else "musterctld"


class SeveralControllers(Case):
    def test_one_token_works_at_each_and_a_submission_across_a_change_of_leader_makes_one_job(self):
        cluster = self.up("--controllers 3 -N1")
        hosts = [ping["hostname"] for ping in Api.of(cluster).get("slurm/ping")["pings"]]
        first = Api.of(cluster)
        apis = [Api.of(cluster, host=host).with_token(first.token) for host in hosts]
        self.assertEqual([api.status() for api in apis], [200] * 3)
        given = []
        for ending in [signal.SIGKILL, signal.SIGSTOP]:
            roles = until(lambda: [ping["role"] for ping in cluster.json("scontrol --json ping || true")["pings"]],
                          lambda roles: sorted(roles) == ["leader", "standby", "standby"])
            leader = roles.index("leader")

            def submit(_, api=apis[leader - 1]):
                given.append(api.ok("POST", "slurm/job/submit", job(cluster, hold=True))["job_id"])
            with ThreadPoolExecutor(8) as pool:
                wanted = len(given) + 20
                done = pool.map(submit, range(150))
                until(lambda wanted=wanted: len(given) >= wanted)
                pid = cluster.pid(controller(leader))
                os.kill(pid, ending)
                list(done)
            if ending == signal.SIGSTOP:
                os.kill(pid, signal.SIGCONT)
        self.assertEqual(sorted(map(int, cluster.out("squeue -h -o %A").split())), sorted(set(given)))
        self.assertEqual(len(set(given)), 300)

        cluster.out("scontrol token revoke")
        self.assertEqual([api.status() for api in apis], [511] * 3)
