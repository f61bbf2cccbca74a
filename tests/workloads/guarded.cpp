// The standard library's locks, each held by one thread while another waits.
#include <chrono>
#include <cstdio>
#include <mutex>
#include <shared_mutex>
#include <thread>

namespace bank {

std::mutex accounts;
std::shared_mutex rates;

template <typename Guard, typename Mutex> void wait_for(Mutex &mutex, const char *name) {
    const auto start = std::chrono::steady_clock::now();
    const Guard guard(mutex);
    std::printf("%s=%ld\n", name, std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count());
}

__attribute__((noipa)) void audit(std::thread *waiters) {
    const std::scoped_lock guard(accounts, rates);
    waiters[0] = std::thread([] { wait_for<std::lock_guard<std::mutex>>(accounts, "accounts"); });
    waiters[1] = std::thread([] { wait_for<std::shared_lock<std::shared_mutex>>(rates, "rates"); });
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
}

} // namespace bank

int main() {
    std::thread waiters[2];
    bank::audit(waiters);
    for (auto &waiter : waiters) waiter.join();
}
