// Something for g++ to spend a few seconds on.
#include <algorithm>
#include <future>
#include <map>
#include <regex>
#include <sstream>
#include <string>
#include <unordered_map>
#include <vector>

template <typename Map> static std::string most_common(const std::string &text, const std::regex &word) {
    Map counts;
    for (std::sregex_iterator match(text.begin(), text.end(), word), end; match != end; ++match) counts[match->str()]++;
    std::vector<std::pair<std::string, int>> ranked(counts.begin(), counts.end());
    std::stable_sort(ranked.begin(), ranked.end(), [](const auto &a, const auto &b) { return a.second > b.second; });
    std::ostringstream out;
    for (const auto &entry : ranked) out << entry.first << ' ' << entry.second << '\n';
    return std::regex_replace(out.str(), std::regex("[0-9]+"), "($&)");
}

int main(int argc, char **argv) {
    const std::string text(argv[argc - 1]);
    const std::regex word("[a-z]+");
    auto ordered = std::async(most_common<std::map<std::string, int>>, text, word);
    return ordered.get() == most_common<std::unordered_map<std::string, int>>(text, word);
}
