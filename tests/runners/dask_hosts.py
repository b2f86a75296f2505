"""A Dask cluster whose workers are hosts on a bridge, and a gateway between them and S3."""

import contextlib
import http.client
import itertools
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from distributed import Client

from support import send_answer

HERE = "10.77.0.1"
DASK = [sys.executable, "-m", "dask"]
# Runs in new network and mount namespaces, and plugs them into the test's bridge.
PLUG_IN = """set -e
ip link set lo up
ip link add eth0 type veth peer name host{number} netns {test}
nsenter --target {test} --net ip link set host{number} master hosts up
ip address add {ip}/24 dev eth0
ip link set eth0 up
mount -t tmpfs none {hidden}
exec "$@"
"""


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.1)
    raise TimeoutError


class Gateway(BaseHTTPRequestHandler):
    """Notes who asks the store for what. The server's `stops` can refuse to pass a request on."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = SimpleNamespace(ip=self.client_address[0], method=self.command, path=self.path)
        with self.server.lock:
            self.server.requests.append(request)
            self.close_connection = bool(self.server.stops(request))
        if self.close_connection:
            return
        with contextlib.closing(http.client.HTTPConnection(self.server.store)) as store:
            headers = {key: value for key, value in self.headers.items() if key != "Expect"}
            store.request(self.command, self.path, body, headers)
            answer = store.getresponse()
            data = answer.read()
        send_answer(self, answer.status, dict(answer.getheaders()), data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


class Hosts(contextlib.ExitStack):
    """The bridge is in the test's own namespace, so no host has a route out."""

    def __init__(self, hidden):
        """No worker sees what is in the folder `hidden`."""
        super().__init__()
        self._hidden, self._numbers = hidden, itertools.count(2)

    def __enter__(self):
        subprocess.run(["ip", "link", "add", "hosts", "up", "type", "bridge"], check=True)
        self.callback(subprocess.run, ["ip", "link", "delete", "hosts"], check=True)
        subprocess.run(["ip", "address", "add", f"{HERE}/24", "dev", "hosts"], check=True)
        self.gateway = self.enter_context(ThreadingHTTPServer((HERE, 0), Gateway))
        self.gateway.store = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")
        self.gateway.lock = threading.Lock()
        self.watch()
        threading.Thread(target=self.gateway.serve_forever, daemon=True).start()
        self.callback(self.gateway.shutdown)
        return self

    def watch(self, stops=lambda request: False):
        """Gives the list that the workers' requests go into from now on."""
        self.gateway.requests, self.gateway.stops = [], stops
        return self.gateway.requests

    def start(self, *command, **variables):
        process = subprocess.Popen(
            list(map(str, command)), cwd="/", env=os.environ | variables, start_new_session=True
        )
        self.callback(kill, process)
        return process

    def cluster(self, **variables):
        return Cluster(self, 8700 + next(self._numbers), variables)

    def host(self, *command, **variables):
        """Gives its address and its process."""
        number = next(self._numbers)
        ip, hidden = f"10.77.0.{number}", shlex.quote(str(self._hidden))
        script = PLUG_IN.format(number=number, ip=ip, test=os.getpid(), hidden=hidden)
        variables["AWS_ENDPOINT_URL"] = f"http://{HERE}:{self.gateway.server_port}"
        isolated = ["unshare", "--net", "--mount", "sh", "-c", script, "-"]
        return ip, self.start(*isolated, *command, "--host", ip, **variables)


class Cluster:
    def __init__(self, hosts, port, variables):
        self._hosts, self.address, self.workers = hosts, f"tcp://{HERE}:{port}", {}
        self.flags = ["--runner=DaskRunner", f"--dask_client_address={self.address}"]
        settings = ["--host", HERE, "--port", port, "--no-dashboard", "--dashboard-address=:0"]
        self.scheduler = hosts.start(*DASK, "scheduler", *settings, **variables)

    def client(self):
        return Client(self.address, timeout=120, set_as_default=False)

    def add_workers(self, count, dask=DASK, **variables):
        settings = ["--nthreads=1", "--no-nanny", "--no-dashboard", "--memory-limit=0"]
        for _ in range(count):
            ip, process = self._hosts.host(*dask, "worker", self.address, *settings, **variables)
            self.workers[ip] = process
        self._wait_for_workers()

    def remove_workers(self):
        for ip in list(self.workers):
            self.kill(ip)
        self._wait_for_workers()

    def kill(self, ip):
        kill(self.workers.pop(ip))

    def _wait_for_workers(self):
        with self.client() as client:
            wait_until(lambda: len(client.nthreads()) == len(self.workers))


def kill(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
