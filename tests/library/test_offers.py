import pytest

from desktopchat.core.errors import AppError
from desktopchat.core.machine import Gpu, Machine
from desktopchat.core.offers import RemoteFile, Repository
from desktopchat.library import offers
from desktopchat.library.abilities import Ability, abilities_of
from desktopchat.library.catalogue import best_starter, starter_named
from desktopchat.library.hub import Hub, parse_reference
from desktopchat.library.placement import Fit, fit_of_download
from tests.support import fetched

GB = 10**9


def repository(sizes, name="maker/Big-GGUF"):
    files = [RemoteFile(f"{stem}.gguf", int(size * GB)) for stem, size in sizes.items()]
    return Repository(name, "", False, *offers.sort_out(name, "main", files))


def machine(ram, gpu=0, backend="CUDA", integrated=False):
    return Machine(int(ram * GB), 0, (Gpu("GPU0", "", backend, gpu * GB, gpu * GB, integrated),) if gpu else ())


@pytest.mark.parametrize(
    ("text", "reference"),
    [
        (" maker/model\n", ("maker/model", "", "")),
        ("hf.co/maker/model:Q4_K_M", ("maker/model", "Q4_K_M", "")),
        ("https://huggingface.co/maker/model/tree/main", ("maker/model", "", "")),
        ("https://huggingface.co/maker/model/tree/dev/Q8_0/", ("maker/model", "Q8_0", "dev")),
        ("https://huggingface.co/maker/model/blob/dev/a.gguf", ("maker/model", "a.gguf", "dev")),
        ("https://huggingface.co/maker/model/blob/refs%2Fpr%2F3/a.gguf", ("maker/model", "a.gguf", "refs/pr/3")),
        ("https://huggingface.co/maker/model/resolve/refs/pr/3/b/a.gguf", ("maker/model", "b/a.gguf", "refs/pr/3")),
        ("https://huggingface.co/maker/model?show_file_info=Q8%2Fa.gguf", ("maker/model", "Q8/a.gguf", "")),
        ("maker/model/tree/dev?show_file_info=a.gguf", ("maker/model", "a.gguf", "dev")),
        ("https://huggingface.co/maker/model/resolve/main/a%20b.gguf?download=true", ("maker/model", "a b.gguf", "")),
        ("llama 3", None),
        ("../..", None),
    ],
)
def test_pasted_names_and_addresses(text, reference):
    assert parse_reference(text) == reference


def test_the_recommended_quantisation_suits_the_machine():
    def best(sizes, ram):
        listed = repository({f"Qwen3-8B-{name}": size for name, size in sizes.items()}).offers
        return offers.recommended(listed, machine(ram)).quantisation

    large = {"BF16": 16, "Q8_0": 8.5, "Q4_K_M": 5, "Q3_K_M": 4, "Q2_K": 3}
    assert [best(large, ram) for ram in (64, 7, 2)] == ["Q4_K_M", "Q3_K_M", "Q2_K"]
    assert best({"q4_k_m": 0.4, "q8_0": 0.7}, 8) == "Q8_0"
    assert best({"Q4_K_M": 55, "Q3_K_M": 45}, 256) == "Q3_K_M"
    assert [fit_of_download(size * GB, machine(32, 8)) for size in (5, 12, 40)] == [Fit.GPU, Fit.RAM, Fit.NONE]


@pytest.mark.parametrize(
    ("companion", "size", "kind"),
    [
        ("eagle3-Big-Q8_0", 0.92, "draft"),
        ("mtp-Big-Q8_0", 0.5, "draft"),
        ("MTP/Big-Q8_0-MTP", 0.5, "draft"),
        ("Big-DFlash-Q8_0", 1, "draft"),
        ("Big-draft-Q8_0", 0.7, "draft"),
        ("mmproj-Big-Q8_0", 0.6, "projector"),
        ("Big.mmproj-Q8_0", 0.6, "projector"),
        ("Big-Q8_0-LoRA", 0.1, "adapter"),
        ("Big-lora-r64-Q8_0", 0.1, "adapter"),
        ("imatrix_unsloth", 0.01, "importance"),
        ("Big.imatrix", 0.01, "importance"),
    ],
)
def test_a_companion_is_never_the_model(companion, size, kind):
    found = repository({"Big-MXFP4": 12.1, companion: size})
    assert [offers.recommended(found.offers, machine(ram)).name for ram in (2, 64)] == ["Big-MXFP4"] * 2
    with pytest.raises(AppError, match="has no model called Q8_0; it has MXFP4"):
        offers.choose(found, "Q8_0")
    with pytest.raises(AppError, match=f"is an? .*{kind}.*, which cannot chat"):
        offers.choose(found, f"{companion}.gguf")


@pytest.mark.parametrize(
    "stem", ["Big-27B-MTP-{}", "MTP-Big-{}", "Big-{}-imatrix", "Big-lora-merged.{}", "Big-Vision-{}"]
)
def test_a_model_may_have_a_companions_word_in_its_name(stem):
    sizes = {stem.format(name): size for name, size in {"IQ1_S": 5.5, "Q4_K_M": 16, "BF16": 54}.items()}
    found = repository(sizes | {"Big-MTP-head-Q8_0": 0.5}, f"maker/{stem.format('GGUF')}")
    assert [offer.name for offer in found.offers] == list(sizes)


def test_a_repository_of_companions_says_what_it_holds(hub, folders):
    hub.repositories["maker/drafts"] = {"eagle3-Big-Q8_0.gguf": GB}
    with pytest.raises(AppError, match="only a draft model"):
        Hub(folders.hub_token).repository("maker/drafts")


@pytest.mark.parametrize(
    ("wanted", "name"),
    [
        ("UD-Q4_K_XL", "Big-UD-Q4_K_XL"),
        ("q4_k_xl", "Big-UD-Q4_K_XL"),
        ("Q4_K_M", "Big-Q4_K_M"),
        ("UD-Q4_K_M", "Big-UD-Q4_K_M"),
        ("MXFP4_MOE", "Big-MXFP4_MOE"),
        ("MXFP4", "Big-MXFP4_MOE"),
        ("fp16", "Big-fp16"),
        ("F16", "Big-fp16"),
        ("bf16", "wide/Big-BF16"),
        ("wide", "wide/Big-BF16"),
        ("Big-BF16.gguf", "wide/Big-BF16"),
        ("i2_s", "Big-i2_s"),
    ],
)
def test_a_file_is_found_as_its_publisher_spells_it(wanted, name):
    names = ["Big-UD-Q4_K_M", "Big-Q4_K_M", "Big-UD-Q4_K_XL", "Big-MXFP4_MOE", "wide/Big-BF16", "Big-fp16", "Big-i2_s"]
    assert offers.choose(repository(dict.fromkeys(names, 5)), wanted).name == name


@pytest.mark.parametrize(
    ("host", "title"),
    [
        (machine(1.5), "SmolLM2 360M"),
        (machine(4), "Gemma 3 1B"),
        (machine(24), "Qwen3 4B Instruct"),
        (machine(32, 16, "Vulkan", integrated=True), "Qwen3 4B Instruct"),
        (machine(16, 8), "Qwen3.5 4B"),
        (machine(32, 24), "gpt-oss 20B"),
        (machine(32, 22, "MTL", integrated=True), "gpt-oss 20B"),
    ],
)
def test_the_best_starter_is_the_strongest_that_answers_in_good_time(host, title):
    assert best_starter(host).title == title


def test_a_starter_is_known_under_other_publishers_names():
    names = ["gpt-oss-20b-mxfp4", "gpt-oss:20b", "unsloth/gpt-oss-20b-GGUF", "gpt-oss-20b-UD-Q4_K_XL"]
    assert {starter_named(name).title for name in names} == {"gpt-oss 20B"}
    assert [starter_named(name) for name in ("eagle3-gpt-oss-20b-Q8_0", "gpt-oss-120b", "")] == [None] * 3


@pytest.mark.parametrize(
    ("template", "abilities"),
    [
        ("Qwen-Qwen3-0.6B", (Ability.REASONING, Ability.TOOLS)),
        ("openai-gpt-oss-120b", (Ability.REASONING, Ability.TOOLS)),
        ("meta-llama-Llama-3.1-8B-Instruct", (Ability.TOOLS,)),
        ("Qwen-Qwen2.5-7B-Instruct", (Ability.TOOLS,)),
        ("google-gemma-2-2b-it", ()),
        ("microsoft-Phi-3.5-mini-instruct", ()),
    ],
)
def test_real_templates_tell_what_their_models_can_do(template, abilities):
    assert abilities_of(fetched.real_templates()[template], has_projector=False) == abilities
