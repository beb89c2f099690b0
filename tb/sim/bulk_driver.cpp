// Runs every stream of a design from its files, until QUIET_CYCLES pass without a handshake.
//
//   sim IDLE STALL SEED QUIET_CYCLES
#include "stream_driver.h"

int main(int argc, char** argv) {
    if (argc < 5) return 2;
    Driver driver(argc, argv);
    driver.start([](const Stream&) { return true; });
    while (!driver.is_quiet()) {
        driver.settle();
        driver.tick();
    }
    driver.finish();
    return 0;
}
