from tests.loopback import Reply, serve
from tests.scripted import answer, endpoint, refusal


def findings(done):
    return {line.split()[1]: (line.split()[0], line) for line in done.stdout.splitlines()}


def test_a_healthy_setup_passes_and_says_what_is_off(mmagent):
    with endpoint([answer("cat")]) as server:
        done = mmagent("doctor", "--base-url", server.base_url, env={"MMAGENT_API_KEY": "sk-abcdefgh1234"})
    found = findings(done)
    assert done.returncode == 0
    assert [found[name][0] for name in ("endpoint", "crop", "python", "image_search")] == [
        "ok",
        "ok",
        "ok",
        "off",
    ]
    assert "SERPAPI_API_KEY" in found["image_search"][1]
    assert "abcdefgh" not in done.stdout + done.stderr


def test_each_failure_comes_with_its_fix(mmagent):
    with (
        endpoint([refusal(401, "no")]) as server,
        serve(lambda _: Reply({"message": "Unauthorized"}, 403)) as serper,
    ):
        options = [
            "--base-url",
            server.base_url,
            "--tools",
            "search",
            "--search",
            "serper",
            "--search-url",
            serper.url,
        ]
        done = mmagent("doctor", "--live", *options, env={"SERPER_API_KEY": "wrong-key-1234"})
    found = findings(done)
    assert (done.returncode, found["endpoint"][0], found["search"][0]) == (1, "FAIL", "FAIL")
    assert "MMAGENT_API_KEY" in found["endpoint"][1]
    assert "SERPER_API_KEY" in found["search"][1]


def test_a_local_model_is_checked_without_its_weights(mmagent, tiny_model):
    done = mmagent("doctor", "--model", tiny_model("qwen2_5_vl"), "--tools", "none", "--device", "cpu")
    assert done.returncode == 0
    assert "default profile, pixel boxes" in findings(done)["model"][1]
