"""Routes that follow the settings file, behind Envoy."""

from chats import FLAWED, ask, chunks
from gateways import HTTP, envoy, spanwatch
from processes import TINY_MODELS

TINY = "--model", TINY_MODELS / "xlm-roberta"


def test_routes_change_live_and_a_bad_file_leaves_them(upstream, tmp_path):
    route = '[[routes]]\nhost = "shop.test"\n'
    settings = f'capture_file = "{tmp_path}/captures.db"'
    with (
        spanwatch(*TINY, settings=settings, routes=route, has_admin=True) as server,
        envoy("duplex", upstream.port, server.grpc_port) as url,
    ):
        original = server.config.read_text()
        upstream.plays(chunks(FLAWED))

        def is_blocked(host="shop.test"):
            return ask(url, "completions", True, extra_headers={"host": host}).filtered == [True]

        def edit(keys, logged):
            before = server.process.log().count(logged)
            server.config.write_text(original.replace(route, route + keys))
            server.process.until(lambda: server.process.log().count(logged) > before)

        assert not is_blocked()
        edit('policy = "enforce"\nblock_threshold = 0\ncapture_rate = 1\n', "file is applied")
        assert is_blocked() and not is_blocked("other.test")
        server.process.until(lambda: server.metric("captures_total") == 1)
        assert HTTP.get(f"http://{server.admin}/review/queue").json()["routes"] == ["shop.test"]
        for keys, cause in [("block_threshold = 7\n", "from 0 to 1"), ('model = "tyop"\n', "tyop")]:
            edit(keys, cause)
            assert is_blocked() and server.metric("config_applied") == 0
        edit('policy = "enforce"\nblock_threshold = 1\n', "file is applied")
        assert not is_blocked()
        assert "need a restart" not in server.process.log()
