// A function that every tenth call leaves by an exception, and that leaks from `new`.
#include <cstdio>
#include <stdexcept>
#include <vector>

namespace shop {

std::vector<int> *volatile basket;

__attribute__((noipa)) int order(int number) {
    if (number % 10 == 0) throw std::runtime_error("sold out");
    basket = new std::vector<int>(250);
    return number;
}

} // namespace shop

int main() {
    int caught = 0;
    for (int number = 0; number < 1000; number++) {
        try {
            shop::order(number);
        } catch (const std::runtime_error &) {
            caught++;
        }
    }
    std::printf("caught=%d\n", caught);
}
