def test_output_that_is_not_text_does_not_hold_the_job(bench):
    key = bench.launch(r"printf '\377'")
    assert bench.ended(key).exit_code == 0
    assert "not UTF-8" in bench.log(key)


def test_a_job_does_not_inherit_rays_token(bench):
    key = bench.launch("env")
    bench.ended(key)
    assert "RAY_" not in bench.log(key)
    assert "CUDA_VISIBLE_DEVICES=" in bench.log(key)


def test_a_job_that_was_given_up_does_not_run_when_room_appears(bench, tmp_path):
    with bench.foreign(8):
        bench.restart("--launch-deadline=1")
        key = bench.launch(["touch", str(tmp_path / "ran")])
        bench.ended(key)
    bench.until(lambda _: not bench.site.live(), "Ray to try it")
    assert (bench.ended(key).cause, (tmp_path / "ran").exists()) == ("bad_node", False)
