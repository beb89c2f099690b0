// Goes in front of cocotb's main, and gives the simulator two more jobs.
//
// With no mutation selected, it records the ports at every falling edge in `pins.trace`.
// `sim +PLUSARG... screen TRACE... -- NUMBER...` plays such traces to each mutant without Python, and prints its
// number and the index of the first trace on which a port differs, if there is one.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "Vtop.h"

struct Port {
    void* value;
    size_t bytes;
    bool is_input;
    const CData* valid;  // of a payload that is going out, which counts only while this is high
};

static std::vector<Port> ports_of(Vtop& top) { return {PORTS}; }

struct RecordedTop : Vtop {
    using Vtop::Vtop;
    std::vector<Port> ports = ports_of(*this);
    FILE* trace = nullptr;
    bool was_high = true;

    void eval_end_step() {
        Vtop::eval_end_step();
        if (was_high && !clk && !mutant) {
            if (!trace) trace = fopen("pins.trace", "wb");
            for (const Port& port : ports) fwrite(port.value, 1, port.bytes, trace);
            fflush(trace);
        }
        was_high = clk;
    }
};

static bool differs(Vtop& top, const char* path) {
    FILE* trace = fopen(path, "rb");
    if (!trace) return true;
    const std::vector<Port> ports = ports_of(top);
    std::vector<std::vector<char>> recorded;
    for (const Port& port : ports) recorded.emplace_back(port.bytes);
    for (;;) {
        for (size_t n = 0; n < ports.size(); n++) {
            if (!fread(recorded[n].data(), ports[n].bytes, 1, trace)) return false;
            if (ports[n].is_input) memcpy(ports[n].value, recorded[n].data(), ports[n].bytes);
        }
        top.clk = 0;
        top.eval();
        for (size_t n = 0; n < ports.size() && !top.rst; n++) {
            const Port& port = ports[n];
            if ((!port.valid || *port.valid) && memcmp(port.value, recorded[n].data(), port.bytes)) return true;
        }
        top.clk = 1;
        top.eval();
    }
}

int cocotb_main(int argc, char** argv);

int main(int argc, char** argv) {
    char** const end = argv + argc;
    auto find = [&](const char* word) { return std::find_if(argv, end, [&](char* a) { return !strcmp(a, word); }); };
    if (find("screen") == end) return cocotb_main(argc, argv);
    Verilated::commandArgs(argc, argv);
    Vtop top("");
    char **const first = find("screen") + 1, **const last = find("--");
    for (char** number = last + 1; number < end; number++) {
        top.mutant = atoi(*number);
        for (char** path = first; path < last; path++) {
            if (!fork()) _exit(differs(top, *path));  // so that every trace starts from power-up
            int status = 1;
            wait(&status);
            if (status) {
                printf("%s %td\n", *number, path - first);
                break;
            }
        }
    }
}

#define Vtop RecordedTop
#define main cocotb_main
