// Runs a netlist as the bulk driver does, and counts the toggles of every net from cycle FIRST up to cycle END.
// It follows the source of `Model_top`.
//
//   sim IDLE STALL SEED QUIET_CYCLES [FIRST END HALF_PERIOD_PS]
#include "stream_driver.h"
#include "verilated_saif_c.h"

int main(int argc, char** argv) {
    const auto number = [&](int n) { return n < argc && *argv[n] != '+' ? std::strtoull(argv[n], nullptr, 10) : 0; };
    const uint64_t first = number(5), end = number(6), half_period_ps = number(7);
    Verilated::traceEverOn(true);
    Driver driver(argc, argv);
    driver.start([](const Stream&) { return true; });
    Vtop& top = static_cast<Model_top&>(driver.model()).top;
    VerilatedSaifC activity;

    // The first sample lasts 1 ps longer than the others, by which its values can be told from the totals.
    uint64_t samples = 0;
    const auto sample = [&] {
        activity.dump(samples * half_period_ps + (samples > 0));
        samples++;
    };
    while (!driver.is_quiet()) {
        if (end && driver.cycle >= first) {
            // Inputs change with the rising edge, as if registers drove them.
            driver.settle([&] {
                top.eval();
                if (driver.cycle == first) {
                    top.trace(&activity, 99);
                    activity.open("activity.saif");
                }
                sample();
            });
            if (driver.cycle == end) break;
            sample();
        } else {
            driver.settle();
        }
        driver.tick();
    }
    activity.close();
    driver.finish();
    return 0;
}
