//===- AttributeClashes.cpp - A fault of MLIR 21's parser -----------------===//

#include "tlx/AttributeClashes.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include <set>

using namespace llvm;

namespace {
/// Such as `#a.flags<none>`, whose body is `flags<none>`.
struct Mention {
  StringRef dialect, body;
  const char *end;
  bool hasType;
};
} // namespace

/// Takes a string, a comment, an arrow or else one character off `text`.
static StringRef takeToken(StringRef &text) {
  size_t size = text.starts_with("->") ? 2 : 1;
  if (text.starts_with("//"))
    size = text.find('\n');
  if (text.starts_with('"')) {
    while (size < text.size() && text[size] != '"')
      size += text[size] == '\\' ? 2 : 1;
    ++size;
  }
  StringRef token = text.take_front(size);
  text = text.substr(size);
  return token;
}

/// Takes what follows a `#` or a `!` off `text`: a name, and any `<...>`.
static StringRef takeSymbol(StringRef &text) {
  const char *begin = text.data();
  text = text.drop_while(
      [](char c) { return isAlnum(c) || StringRef("_$.-").contains(c); });
  for (int depth = 0; depth ? !text.empty() : text.starts_with('<');) {
    StringRef token = takeToken(text);
    depth += (token == "<") - (token == ">");
  }
  return {begin, size_t(text.data() - begin)};
}

/// The dialects' attributes in `text`, but not those inside another's body.
static SmallVector<Mention> mentionsIn(StringRef text) {
  SmallVector<Mention> mentions;
  while (!text.empty()) {
    StringRef token = takeToken(text);
    if (token != "#" && token != "!")
      continue;
    StringRef symbol = takeSymbol(text);
    size_t cut = symbol.find_first_of(".<");
    if (token == "!" || cut == StringRef::npos) // A type, or an alias.
      continue;
    StringRef body = symbol.drop_front(cut + 1);
    if (symbol[cut] == '<')
      body.consume_back(">");
    mentions.push_back({symbol.take_front(cut), body, symbol.end(),
                        text.ltrim().starts_with(':')});
  }
  return mentions;
}

std::string mlir::tlx::separateClashingAttributes(StringRef text) {
  SmallVector<Mention> mentions = mentionsIn(text);
  StringMap<std::set<std::pair<StringRef, bool>>> meanings;
  for (const Mention &each : mentions)
    meanings[each.body].insert({each.dialect, each.hasType});
  std::string result;
  const char *copied = text.begin();
  for (const Mention &each : mentions)
    if (!each.hasType && meanings[each.body].size() > 1) {
      result.append(copied, each.end).append(" : none");
      copied = each.end;
    }
  return result.append(copied, text.end());
}
