// Feeds programs to a Verilated SM, and plays its memory, whose bytes are the file `memory`.
// A line is read in MISS_CYCLES the first time, and then in L2_CYCLES. `driver_cocotb.py` is its twin.
//
//   sim IDLE STALL SEED QUIET_CYCLES L2_CYCLES MISS_CYCLES PROGRAMS
#include "memory_port.h"

int main(int argc, char** argv) {
    if (argc < 8) return 2;
    Driver driver(argc, argv);
    Memory memory{{}, {}, std::strtoull(argv[5], nullptr, 10), std::strtoull(argv[6], nullptr, 10)};
    FILE* file = open_file("memory", "r+b");
    std::fseek(file, 0, SEEK_END);
    memory.bytes.resize(std::ftell(file));
    memory.touched.resize(memory.bytes.size() / LINE_BYTES);
    std::rewind(file);
    require(std::fread(memory.bytes.data(), 1, memory.bytes.size(), file) == memory.bytes.size(), "memory");

    std::vector<Port> ports;
    for (const std::string master : {"m_axi", "m_axi1"}) {
        if (!driver.find(master + "_ar")) continue;
        auto channel = [&](const char* name) -> Stream& { return *driver.find(master + "_" + name); };
        ports.push_back({channel("ar"), channel("r"), channel("aw"), channel("w"), channel("b")});
    }
    Stream& status = *driver.find("status");

    driver.start([](const Stream& stream) { return stream.name.rfind("m_axi", 0) != 0; });
    for (uint64_t left = std::strtoull(argv[7], nullptr, 10); left && !driver.is_quiet();) {
        for (Port& port : ports) port.offer(memory, driver.cycle);
        driver.settle();
        for (Port& port : ports) port.take(memory, driver.cycle);
        driver.tick();
        if (!status.taken) continue;
        left--;
        std::fflush(status.cycles);  // the caller counts the programs that have ended
    }
    driver.finish();
    std::rewind(file);
    std::fwrite(memory.bytes.data(), 1, memory.bytes.size(), file);
    require(!std::ferror(file) && !std::fclose(file), "memory");
    return 0;
}
