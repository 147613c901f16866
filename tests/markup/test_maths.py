import pytest

from desktopchat.markup.maths import PATIENT, QUICK, TooSlow, Typesetter, draw


def test_malformed_maths_is_not_drawn():
    assert draw("\\frac{1}{", True) is None
    assert draw("\\begin{aligned} a &= b \\\\ c &= d \\end{aligned}", False).below_baseline > 0


def test_a_percent_sign_is_no_comment():
    assert draw("50% + 20% = 70%", False) == draw("50\\% + 20\\% = 70\\%", False) is not None
    assert draw("\\text{50% off}", True) == draw("\\text{50\\% off}", True) is not None


@pytest.mark.parametrize(
    "formula",
    ["\\sqrt[3]{x}", "\\hat{y} \\vec v", "a \\equiv b \\pmod{7}", "\\mathbb{R}^n \\mathcal{L} h", "x = 1 \\tag{2}", "\\boxed{\\sin x}",
     "\\begin{array}{c|c} a & b \\\\[2mm] c & d \\end{array}", "\\color{red}{x} \\hspace{1em} y", "\\underbrace{a+b}_{n}",
     "\\binom{n_{1}}{\\frac{k}{2}}", "\\text{R\\&D < 5}", "\\mathrm{e^{x}}", "\\dot{x} \\bar{y} \\tilde{n} \\widehat{ab} \\overline{z}",
     "\\text{café} \\mu µ", "\\int_0^1 f(x)\\,dx", "\\begin{bmatrix} 1 \\\\ 2 \\end{bmatrix}", "\\operatorname{sgn} x", "\\hat{i}"],
)  # fmt: skip
def test_everyday_formulas_are_drawn(formula):
    assert draw(formula, False)


@pytest.mark.parametrize("formula", ["v = \\text{距离} / t", "\\rule{abc}{1} x"])
def test_a_formula_that_would_lose_letters_is_not_drawn(formula):
    assert draw(formula, False) is None


def test_a_runaway_is_given_up_and_the_next_formula_is_drawn():
    runaway = "\\sqrt{" * 30 + "z" + "}" * 30
    assert draw(runaway, True) is None
    for typesetter in (QUICK, PATIENT):
        assert isinstance(typesetter.draw(runaway, True), TooSlow)
        assert typesetter.draw("\\sqrt{y + 17}", True).width > 0


def test_a_child_that_has_ended_is_replaced():
    typesetter = Typesetter(5)
    assert typesetter.draw("a", True)
    typesetter._child.kill()
    assert typesetter.draw("b", True)
    typesetter.close()
