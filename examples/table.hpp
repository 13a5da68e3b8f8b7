// Just enough JSON for the table of an export: objects, lists, strings and whole numbers.
// In a real program, use whichever JSON library it has already.

#pragma once

#include <istream>
#include <stdexcept>
#include <string>
#include <vector>

struct Json {
    std::string key;          // if it is a member of an object
    std::string text;         // of a string or a number
    std::vector<Json> items;  // of an object or a list

    std::size_t number() const { return std::stoull(text); }

    const Json& operator[](const std::string& wanted) const {
        for (const Json& item : items)
            if (item.key == wanted) return item;
        throw std::runtime_error("the table has no " + wanted);
    }

    // The item of a list that has this "name", or null.
    const Json* named(const std::string& name) const {
        for (const Json& item : items)
            if (item["name"].text == name) return &item;
        return nullptr;
    }
};

inline Json parse_json(std::istream& in) {
    Json value;
    char c;
    if (!(in >> c)) throw std::runtime_error("the table is missing or cut off");
    if (c == '{' || c == '[') {
        const bool object = c == '{';
        while ((in >> std::ws).peek() != (object ? '}' : ']')) {
            if (!value.items.empty()) in >> c;  // the comma
            const std::string key = object ? parse_json(in).text : "";
            if (object) in >> c;  // the colon
            value.items.push_back(parse_json(in));
            value.items.back().key = key;
        }
        in.get();
    } else if (c == '"') {  // UTF-8 passes through; of the escapes, only \" and \\ are undone
        while (in.get(c) && c != '"') value.text += c == '\\' ? char(in.get()) : c;
    } else {
        for (value.text = c; in.peek() >= '0' && in.peek() <= '9';) value.text += char(in.get());
    }
    return value;
}
