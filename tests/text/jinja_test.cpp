// The template language's bounds and error messages. test_jinja.py holds its results to jinja2.
#include "tests/text/model_folder.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/syntax/parser.h"

namespace lorafleet::text::jinja {
namespace {

auto rendering(const std::string& source) {
  return [source] { return render(parse(source), {}); };
}

std::string repeat(const std::string& text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) result += text;
  return result;
}

// Sets ns.x to `next`, again and again.
std::string growing(const std::string& first, const std::string& next) {
  return "{% set ns = namespace(x=" + first + ") %}{% for i in range(1000) %}{% set ns.x = " + next +
         " %}{% endfor %}";
}

TEST(Jinja, ErrorsNameTheLineAndTheCause) {
  EXPECT_THAT(rendering("a\n\n{{ user.name }}"), refused_with("line 3: 'user' is undefined"));
  EXPECT_THAT(rendering("\n{{ 'a' + [] }}"), refused_with("line 2: '+' cannot be applied to str and list"));
  EXPECT_THAT(rendering("{% for a in b %}\n\nx"), refused_with("line 3: expected 'endfor'"));
  EXPECT_THAT(rendering("{{ raise_exception('Roles must alternate') }}"),
              refused_with("Roles must alternate"));
}

TEST(Jinja, UnsupportedConstructsAreRefusedByName) {
  EXPECT_THAT(rendering("{% include 'a' %}"), refused_with("the tag 'include' is not supported"));
  EXPECT_THAT([] { parse("{{ a | urlize }}"); }, refused_with("the filter 'urlize' is not supported"));
  EXPECT_THAT(rendering("{% if 1 is escaped %}{% endif %}"),
              refused_with("the test 'escaped' is not supported"));
  EXPECT_THAT(rendering("{{ 'a'.zfill(3) }}"), refused_with("the method 'zfill'"));
  EXPECT_THAT(rendering("{{ lipsum() }}"), refused_with("the function 'lipsum'"));
  EXPECT_THAT(rendering("{{ '1' | int(base=2) }}"), refused_with("the argument 'base' of 'int'"));
  EXPECT_THAT(rendering("{{ '%5d' % 1 }}"), refused_with("the format '%5'"));
  EXPECT_THAT(rendering("{% for a in b recursive %}{% endfor %}"), refused_with("a recursive loop"));
}

TEST(Jinja, DeepSourceIsRefusedBeforeTheStackRunsOut) {
  for (const std::string opener : {"(", "[", "-", "not ", "a[", "f(", "1 if 1 else "}) {
    EXPECT_THAT(rendering("{{ " + repeat(opener, 50000) + "1 }}"), refused_with("nested deeper")) << opener;
  }
  for (const std::string link : {"+ 1", "|abs", ".a ", " or 1"}) {
    EXPECT_THAT(rendering("{{ a " + repeat(link, 50000) + " }}"), refused_with("chains more than")) << link;
  }
  EXPECT_THAT(rendering(repeat("{% if 1 %}", 50000)), refused_with("nested deeper"));
  EXPECT_THAT(rendering("{% if 1 %}" + repeat("{% elif 1 %}", 50000)), refused_with("nested deeper"));
}

TEST(Jinja, RecursionAndWorkAreBounded) {
  EXPECT_THAT(rendering("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"), refused_with("recurses deeper"));
  EXPECT_THAT(
      rendering("{% set r = range(100000) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}"),
      refused_with("steps"));
  EXPECT_THAT(rendering("{% set s = 'a' * 9000000 %}{% for a in range(100000) %}{{ 'b' in s }}{% endfor %}"),
              refused_with("steps"));
  EXPECT_THAT(rendering("{{ 'a' | map(" + repeat("'map', ", 5000) + "'upper') | list }}"),
              refused_with("'map'"));
}

TEST(Jinja, ValuesAndOutputAreBounded) {
  EXPECT_THAT(rendering(growing("'a'", "ns.x ~ ns.x")), refused_with("grows past 64 MiB"));
  EXPECT_THAT(rendering(growing("1", "[ns.x, ns.x]")), refused_with("grows past 64 MiB"));
  EXPECT_THAT(rendering(growing("1", "[ns.x]")), refused_with("nested deeper"));
  EXPECT_THAT(rendering(growing("2", "ns.x * 2")), refused_with("does not fit in 64 bits"));
  EXPECT_THAT(rendering("{{ 'a' * 9223372036854775807 }}"), refused_with("grows past"));
  EXPECT_THAT(rendering("{{ [1] * 9999999 }}"), refused_with("grows past"));
  EXPECT_THAT(rendering("{% for i in range(100) %}{{ 'a' | indent(1000000, true) }}{% endfor %}"),
              refused_with("grows past 64 MiB"));
}

TEST(Jinja, AMacroCannotReachAScopeThatHasEnded) {
  EXPECT_THAT(rendering("{% set ns = namespace() %}{% for i in [1] %}{% macro f() %}{{ i }}{% endmacro %}"
                        "{% set ns.f = f %}{% endfor %}{{ ns.f() }}"),
              refused_with("after the block that defines it"));
}

}  // namespace
}  // namespace lorafleet::text::jinja
