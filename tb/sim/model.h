// A Verilated design as a driver sees it. A driver needs no header of the design's, so it compiles only once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

struct Signal {
    void* storage;  // Verilator keeps a port as little-endian words, so its bytes are those of the file
    int bits;
    size_t bytes() const { return (bits + 7) / 8; }
};

// Where a field of the payload lies in one of the stream's signals.
struct Field {
    const char* name;
    int signal, offset, bits;
};

struct Stream {
    std::string name;
    bool is_input;
    uint8_t* valid;
    uint8_t* ready;
    std::vector<Signal> signals;
    std::vector<Field> fields;
    FILE* beats = nullptr;
    FILE* cycles = nullptr;
    bool taken = false;
};

struct Model {
    std::vector<Stream> streams;
    int reset_cycles = 1;

    virtual ~Model() = default;
    virtual void set_reset(bool level) = 0;
    virtual void set_clock(bool level) = 0;
    virtual void finish() = 0;

    Stream* find(const std::string& name) {
        for (Stream& stream : streams)
            if (stream.name == name) return &stream;
        return nullptr;
    }

    // No beat moves until the driver raises a `valid` or a `ready`.
    void reset() {
        for (Stream& stream : streams) *(stream.is_input ? stream.valid : stream.ready) = 0;
        set_reset(1);
        for (int cycle = 0; cycle < reset_cycles; cycle++) {
            set_clock(0);
            set_clock(1);
        }
        set_reset(0);
    }
};

// Each call makes one more instance. A design that is linked in under the name NAME brings `new_NAME`.
Model* new_top(int argc, char** argv);
