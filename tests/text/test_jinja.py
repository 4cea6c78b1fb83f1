"""Holds the template language to jinja2, as transformers sets it up."""

import itertools
import random
from pathlib import Path

import pytest
from jinja2 import TemplateError
from transformers.utils.chat_template_utils import render_jinja_template

MESSAGES = [
    {"role": "system", "content": "  Be brief.\n"},
    {"role": "user", "content": 'It\'s "naïve" <b>😀</b>\x01\u200b'},
    {"role": "assistant", "content": None, "calls": [{"f": {"name": "b"}}, {"f": {"name": "A"}}]},
]
VARIABLES = {
    "s": "  Héllo wörld, ça va?\n",
    "n": [3, 1, 2, 1],
    "d": {"z": 1, "items": [1.5, None, True], "A": {"k": "v", "e": {}, "l": []}},
    "floats": [0.0, 1.0, -2.5, 1e15, 1e16, 1e-4, 1e-5, 0.1, 123456789.125, 1e100],
}

EXPRESSIONS = Path(__file__).with_name("expressions.txt").read_text(encoding="utf-8").splitlines()

TYPE_TESTS = "defined undefined none string mapping boolean integer float number sequence iterable true false"
TYPED_VALUES = "x none true false 0 1.0 s n () d n|select d.keys()"
EXPRESSIONS += [
    ", ".join(f"{value} is {test}" for value in TYPED_VALUES.split()) for test in TYPE_TESTS.split()
]

STATEMENTS = [
    "{% for m in messages %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last,"
    " loop.length, loop.previtem, loop.nextitem, loop.cycle('a', 'b'), loop['depth'] }}{% endfor %}",
    "{% for i in n if i > 1 %}{{ i }}/{{ loop.length }}{% else %}no{% endfor %}",
    "{% for i in x %}a{% else %}b{% endfor %}{% for i in n %}{% break %}{% else %}c{% endfor %}",
    "{% for i in range(9) %}{% if i is odd %}{% continue %}{% elif i > 5 %}{% break %}{% endif %}"
    "{{ i }}{% endfor %}",
    "{% for k, v in d.items() %}{{ k }}={{ v }}{% endfor %}{% for a, (b, c) in [[1, 'xy']] %}"
    "{{ c }}{% endfor %}",
    "{% for a in 1, 2 %}{% for b in 'xé' %}{{ loop.index }}{{ b }}{% endfor %}"
    "{{ loop.index }}{% endfor %}{{ a }}",
    "{% set a = 0 %}{% for i in n %}{{ a }}{% set a = a + i %}{{ a }}{% endfor %}{{ a }}",
    "{% set ns = namespace(a=0) %}{% for i in n %}{% set ns.a = ns.a + i %}{% endfor %}{{ ns.a }}{{ ns.b }}",
    "{% if n %}{% set messages = messages[1:] %}{% set a, b = 1, 2 %}{% endif %}{{ messages|length, a, b }}",
    "{% set a %} x{{ 1 }} {% set b = 1 %}"
    "{% endset %}[{{ a }}{{ b }}]{% set c | trim | upper %} y {% endset %}{{ c }}",
    "{% macro f(a, b=a + 1, c=none) %}{{ a, b, c }}{% endmacro %}"
    "{{ f(1) }}{{ f(1, c=3) }}{{ f(b=2)|length }}",
    "{% macro f(k) %}{{ k }}{% if k %}{{ f(k - 1) }}{% endif %}{{ late }}{{ i }}{% endmacro %}"
    "{% set late = '.' %}{% for i in [3] %}{{ f(i) }}{% endfor %}",
    "{% filter upper|trim %} a {{ s }}{% endfilter %}{% with a = 1, b = 2 %}{{ a + b }}{% endwith %}{{ a }}",
    "{% generation %}{% set a = 1 %}{{ a }}{% endgeneration %}{{ a }}",
    "{% if false %}{{ 1|no_such_filter }}{% elif 0 %}b{% else %}c{% endif %}",
    "a\r\nb\rc { {} }} %} #}\n\n",
]

FAILURES = [
    "{{ x.a }}",
    "{{ x[0] }}",
    "{{ 'a' + x }}",
    "{{ 'a' + none }}",
    "{{ 'a' + n }}",
    "{{ 1 / 0 }}",
    "{{ 1 < 'a' }}",
    "{{ 'a' in none }}",
    "{{ none|length }}",
    "{{ x|tojson }}",
    "{{ n.append(1) }}",
    "{{ n|no_such_filter }}",
    "{{ raise_exception('no') }}",
    "{{ range(200000)|length }}",
    "{% for a in none %}{% endfor %}",
    "{% set a, b = n %}",
    "{% set d.z = 1 %}",
    "{% macro f() %}{% endmacro %}{{ f(1) }}",
    "{% if 1 %}",
    "{% endif %}",
    "{% break %}",
    "{{ 1 + }}",
    "{{ 'a }}",
    "{# a",
]


def expected(source):
    return render_jinja_template([MESSAGES], chat_template=source, **VARIABLES)[0][0]


@pytest.fixture
def render(driver, tmp_path):
    def render(source):
        (tmp_path / "chat_template.jinja").write_bytes(source.encode())
        return driver("render", tmp_path, messages=MESSAGES, kwargs=VARIABLES)

    return render


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_expressions_have_pythons_values(render):
    for expression in EXPRESSIONS:
        source = "{{ " + expression + " }}"
        assert render(source) == expected(source), source


def test_statements_and_their_scopes(render):
    for source in STATEMENTS:
        assert render(source) == expected(source), source


def test_what_jinja2_rejects_is_rejected(render):
    for source in FAILURES:
        with pytest.raises((TemplateError, TypeError, ValueError, ArithmeticError, SyntaxError)):
            expected(source)
        with pytest.raises(ValueError, match="line 1"):
            render(source)


def test_white_space_around_tags(render):
    rng = random.Random(0)
    gaps = ["", " ", "\n", "  \t", "\n  ", " \n", "\n\n", "a", " a ", "\n a\n ", "\r\n", "\xa0"]

    def tag(opener, inside, closer):
        left, right = rng.choice(["", "", "-", "+"]), rng.choice(["", "", "-", "+"])
        if right == "+" and inside in ("1", "raw"):
            right = ""
        return f"{rng.choice(gaps)}{opener}{left} {inside} {right}{closer}{rng.choice(gaps)}"

    shapes = [
        [("{{", "1", "}}")],
        [("{#", "note", "#}")],
        [("{%", "if true", "%}"), ("{%", "endif", "%}")],
        [("{%", "raw", "%}"), ("{{", "1", "}}"), ("{%", "endraw", "%}")],
    ]
    for _ in range(250):
        source = "".join(itertools.starmap(tag, itertools.chain(*rng.choices(shapes, k=3))))
        assert render(source) == expected(source), ascii(source)
