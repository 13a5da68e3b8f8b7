// Evaluate one dense layer of an exported Keras model, with nothing but the standard library.
//
//     colmajor weights data/digits-model.keras -o weights.bin
//     c++ -std=c++17 -O2 examples/dense.cpp -o dense
//     seq 32 | ./dense weights.json weights.bin digit
//
// Reads the layer's inputs from standard input, and prints inputs @ kernel + bias, one number a
// line. The activation is not among the weights, so it is left to you.

#include <cstdint>
#include <cstring>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "table.hpp"

// Read the weight's part of its layer's vector. The table's offsets count floats, not bytes.
std::vector<float> read_weight(std::istream& file, const Json& layer, const Json& weight) {
    file.seekg(4 * (layer["offset"].number() + weight["offset"].number()));
    std::vector<float> values(weight["count"].number());
    for (float& value : values) {
        unsigned char b[4];
        if (!file.read(reinterpret_cast<char*>(b), 4))
            throw std::runtime_error("the binary file is missing or cut off");
        // The file is little-endian, whatever this machine is.
        const std::uint32_t bits = b[0] | b[1] << 8 | b[2] << 16 | std::uint32_t{b[3]} << 24;
        std::memcpy(&value, &bits, 4);
    }
    return values;
}

int main(int argc, char** argv) try {
    if (argc != 4) throw std::runtime_error("usage: dense TABLE.json WEIGHTS.bin LAYER < inputs");
    std::ifstream table_file(argv[1]), binary(argv[2], std::ios::binary);
    const Json table = parse_json(table_file);

    const Json* layer = table["layers"].named(argv[3]);
    const Json* kernel_row = layer ? (*layer)["weights"].named("kernel") : nullptr;
    if (!kernel_row || (*kernel_row)["shape"].items.size() != 2)
        throw std::runtime_error(std::string("no dense layer called ") + argv[3]);
    const std::size_t inputs = (*kernel_row)["shape"].items[0].number();
    const std::size_t outputs = (*kernel_row)["shape"].items[1].number();

    const std::vector<float> kernel = read_weight(binary, *layer, *kernel_row);
    const Json* bias_row = (*layer)["weights"].named("bias");
    std::vector<float> y =
        bias_row ? read_weight(binary, *layer, *bias_row) : std::vector<float>(outputs);

    // The order decides nothing but these two strides.
    const bool c_order = table["order"].text == "C";
    const std::size_t row_stride = c_order ? outputs : 1;
    const std::size_t column_stride = c_order ? 1 : inputs;

    for (std::size_t i = 0; i < inputs; ++i) {
        float x;
        if (!(std::cin >> x))
            throw std::runtime_error("expected " + std::to_string(inputs) + " inputs");
        for (std::size_t j = 0; j < outputs; ++j)
            y.at(j) += x * kernel.at(i * row_stride + j * column_stride);
    }
    for (float value : y) std::cout << std::setprecision(9) << value << '\n';
} catch (const std::exception& error) {
    std::cerr << "dense: " << error.what() << '\n';
    return 1;
}
