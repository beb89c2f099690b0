// Streams files of beats through a Verilated design.
//
// Input stream NAME is read from NAME.beats, and output stream NAME is written to it. NAME.cycles gets the
// cycle of each handshake; the caller checks the counts.
// The file `heartbeat` always holds the current cycle, by which the caller sees that the run advances.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "model.h"

static void require(bool holds, const std::string& what) {
    if (holds) return;
    std::perror(what.c_str());
    std::exit(1);
}

static FILE* open_file(const std::string& name, const char* mode) {
    FILE* file = std::fopen(name.c_str(), mode);
    require(file, name);
    return file;
}

static volatile uint64_t& map_heartbeat() {
    void* shared = mmap(nullptr, sizeof(uint64_t), PROT_WRITE, MAP_SHARED, fileno(open_file("heartbeat", "r+b")), 0);
    require(shared != MAP_FAILED, "heartbeat");
    return *static_cast<uint64_t*>(shared);
}

static bool load_beat(Stream& stream) {
    for (Signal& signal : stream.signals)
        if (std::fread(signal.storage, signal.bytes(), 1, stream.beats) != 1) return false;
    return true;
}

static void drive_junk(Stream& stream, std::mt19937_64& random) {
    for (Signal& signal : stream.signals) {
        auto* bytes = static_cast<uint8_t*>(signal.storage);
        for (size_t n = 0; n < signal.bytes(); n++) bytes[n] = random();
        if (signal.bits % 8) bytes[signal.bytes() - 1] &= (1 << signal.bits % 8) - 1;
    }
}

// The first arguments are IDLE STALL SEED QUIET_CYCLES. Each cycle is a call of `settle` and then of `tick`.
class Driver {
  public:
    uint64_t cycle = 0;

    Driver(int argc, char** argv)
        : idle(std::atof(argv[1])), stall(std::atof(argv[2])), random(std::strtoull(argv[3], nullptr, 10)),
          quiet_cycles(std::strtoull(argv[4], nullptr, 10)), top(new_top(argc, argv)),
          streams(top->streams), heartbeat(map_heartbeat()) {}

    Model& model() { return *top; }
    Stream* find(const std::string& name) { return top->find(name); }

    // A stream that has no files is the caller's to drive or to read.
    void start(bool (*has_files)(const Stream&)) {
        for (Stream& stream : streams) {
            if (!has_files(stream)) continue;
            stream.beats = open_file(stream.name + ".beats", stream.is_input ? "rb" : "wb");
            stream.cycles = open_file(stream.name + ".cycles", "wb");
        }
        heartbeat = 0;
        top->reset();
    }

    bool is_quiet() const { return cycle - last_handshake > quiet_cycles; }

    void settle() { settle([] {}); }

    // Drives the inputs, and then finds which streams move a beat in this cycle.
    template <class Callback> void settle(Callback before_clock_falls) {
        heartbeat = cycle;
        for (Stream& stream : streams) {
            if (!stream.is_input) {
                *stream.ready = !stall(random);
            } else if (stream.beats && !std::feof(stream.beats) && (stream.taken || !*stream.valid)) {
                *stream.valid = !idle(random) && load_beat(stream);
                if (!*stream.valid) drive_junk(stream, random);
            }
        }
        before_clock_falls();
        top->set_clock(0);
        for (Stream& stream : streams) {
            stream.taken = *stream.valid && *stream.ready;
            if (stream.taken) last_handshake = cycle;
            if (!stream.taken || !stream.beats) continue;
            std::fwrite(&cycle, sizeof cycle, 1, stream.cycles);
            if (stream.is_input) continue;
            for (Signal& signal : stream.signals) std::fwrite(signal.storage, signal.bytes(), 1, stream.beats);
        }
    }

    void tick() {
        top->set_clock(1);
        cycle++;
    }

    void finish() {
        top->finish();
        for (Stream& stream : streams)
            for (FILE* file : {stream.beats, stream.cycles})
                require(!file || (!std::ferror(file) && !std::fclose(file)), stream.name);
    }

  private:
    std::bernoulli_distribution idle, stall;
    std::mt19937_64 random;
    const uint64_t quiet_cycles;
    uint64_t last_handshake = 0;
    std::unique_ptr<Model> top;
    std::vector<Stream>& streams;
    volatile uint64_t& heartbeat;
};
