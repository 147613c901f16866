"""A build of the engine is never handed back for other flags."""

from pathlib import Path

import pytest


@pytest.fixture
def bootstrap(monkeypatch, tmp_path):
    """The real script, with each build noted in place of being run."""
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "packaging")
    monkeypatch.delenv("CMAKE_ARGS", raising=False)
    import bootstrap

    builds = []
    monkeypatch.setattr(bootstrap, "builds", builds, raising=False)
    monkeypatch.setattr(bootstrap, "_ENGINE_STAMP", tmp_path / "engine.stamp")
    monkeypatch.setattr(bootstrap, "PYTHON", bootstrap.sys.executable)
    monkeypatch.setattr(bootstrap.gpu_toolchains, "detect", lambda: "")
    monkeypatch.setattr(
        bootstrap, "pip_install", lambda *options, cmake_arguments: not builds.append((options, cmake_arguments))
    )
    return bootstrap


def test_changed_flags_build_again_past_the_stamp_and_pips_cache(bootstrap, monkeypatch):
    monkeypatch.delenv("PIP_NO_CACHE_DIR", raising=False)
    bootstrap.install_engine()
    bootstrap.install_engine()
    monkeypatch.setattr(bootstrap, "ENGINE_FLAGS", [*bootstrap.ENGINE_FLAGS, "-DNEW=ON"])
    bootstrap.install_engine()
    (first, _), (second, flags) = bootstrap.builds
    assert first != second or "--no-cache-dir" in second
    assert "-DNEW=ON" in flags


def test_an_upgrade_builds_again_with_the_users_own_flags(bootstrap):
    bootstrap._ENGINE_STAMP.write_text(f"{bootstrap.ENGINE_REQUIREMENT}\n-DGGML_CUDA=ON")
    bootstrap.install_engine()
    ((_, flags),) = bootstrap.builds
    assert {"-DGGML_CUDA=ON", "-DGGML_RPC=ON"} <= set(flags.split())


def test_the_installed_engine_has_pictures_and_rpc():
    import llama_cpp

    names = " ".join(path.name for path in (Path(llama_cpp.__file__).parent / "lib").iterdir())
    assert ("mtmd" in names, "ggml-rpc" in names) == (True, True)
