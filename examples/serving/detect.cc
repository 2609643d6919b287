// Runs a native export of a detector through TensorFlow's C API, without Python.
//
//   detect OP_LIBRARY VERSION_FOLDER IMAGE...
//
// Prints a line for each detection: the image, the class, the score, and x1 y1 x2 y2.
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <iterator>
#include <string>
#include <string_view>
#include <vector>

#include "tensorflow/c/c_api.h"

namespace {

[[noreturn]] void Fail(std::string_view message) {
  std::cerr << "detect: " << message << '\n';
  std::exit(1);
}

void Check(const TF_Status* status) {
  if (TF_GetCode(status) != TF_OK) Fail(TF_Message(status));
}

// The C API hands over the signatures as a serialised protocol buffer. Returns the strings or
// messages in one of its fields, which is all that it takes to find a tensor's name there.
std::vector<std::string_view> Field(std::string_view message, uint64_t number) {
  const auto varint = [&message] {
    uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
      const uint8_t byte = message.at(0);
      message.remove_prefix(1);
      value |= uint64_t{byte & 0x7fu} << shift;
      if (byte < 0x80) return value;
    }
  };
  std::vector<std::string_view> found;
  while (!message.empty()) {
    const uint64_t tag = varint(), value = varint();
    if ((tag & 7) == 0) continue;  // a number; these messages have no fixed-width fields
    if (tag >> 3 == number) found.push_back(message.substr(0, value));
    message = message.substr(value);
  }
  return found;
}

std::string_view MapValue(std::string_view message, uint64_t number, const std::string& key) {
  for (std::string_view entry : Field(message, number)) {
    if (Field(entry, 1).at(0) == key) return Field(entry, 2).at(0);
  }
  Fail("the model is not a detector: its signatures have no \"" + key + "\"");
}

// The numbers of MetaGraphDef.signature_def, and of SignatureDef's inputs and outputs.
constexpr uint64_t kSignatures = 5, kInputs = 1, kOutputs = 2;

TF_Output TensorOf(TF_Graph* graph, std::string_view tensor_info) {
  const std::string name(Field(tensor_info, 1).at(0));
  const size_t colon = name.rfind(':');
  return {TF_GraphOperationByName(graph, name.substr(0, colon).c_str()),
          std::stoi(name.substr(colon + 1))};
}

TF_Tensor* ReadFiles(char** paths, int64_t count) {
  TF_Tensor* tensor = TF_AllocateTensor(TF_STRING, &count, 1, count * sizeof(TF_TString));
  auto* strings = static_cast<TF_TString*>(TF_TensorData(tensor));
  for (int64_t n = 0; n < count; ++n) {
    std::ifstream file(paths[n], std::ios::binary);
    if (file.peek() == EOF) Fail(std::string(paths[n]) + " is empty or cannot be read");
    const std::string bytes(std::istreambuf_iterator<char>(file), {});
    TF_StringInit(&strings[n]);
    TF_StringCopy(&strings[n], bytes.data(), bytes.size());
  }
  return tensor;
}

template <typename T>
const T* Data(const TF_Tensor* tensor) {
  return static_cast<const T*>(TF_TensorData(tensor));
}

}  // namespace

// It answers one request, and leaves the freeing of memory to the end of the process.
int main(int argc, char** argv) {
  if (argc < 4) Fail("usage: detect OP_LIBRARY VERSION_FOLDER IMAGE...");
  char** paths = argv + 3;
  TF_Tensor* files = ReadFiles(paths, argc - 3);

  // The ops must be registered before a graph that holds them is loaded.
  TF_Status* status = TF_NewStatus();
  TF_LoadLibrary(argv[1], status);
  Check(status);

  TF_Graph* graph = TF_NewGraph();
  TF_Buffer* meta_graph = TF_NewBuffer();
  const char* tag = "serve";
  TF_Session* session = TF_LoadSessionFromSavedModel(TF_NewSessionOptions(), nullptr, argv[2], &tag,
                                                     1, graph, meta_graph, status);
  Check(status);

  const std::string_view signature =
      MapValue({static_cast<const char*>(meta_graph->data), meta_graph->length}, kSignatures,
               "serving_default");
  const TF_Output input = TensorOf(graph, MapValue(signature, kInputs, "images"));
  std::vector<TF_Output> outputs;
  for (const char* name : {"boxes", "scores", "names", "counts"}) {
    outputs.push_back(TensorOf(graph, MapValue(signature, kOutputs, name)));
  }
  TF_Tensor* results[4];
  TF_SessionRun(session, nullptr, &input, &files, 1, outputs.data(), results, 4, nullptr, 0,
                nullptr, status);
  Check(status);

  const auto [boxes, scores, names, counts] = results;
  for (int image = 0; image < argc - 3; ++image) {
    const int64_t first = image * TF_Dim(scores, 1);
    for (int64_t row = first; row < first + Data<int32_t>(counts)[image]; ++row) {
      const TF_TString* name = &Data<TF_TString>(names)[row];
      std::cout << paths[image] << '\t'
                << std::string_view(TF_StringGetDataPointer(name), TF_StringGetSize(name)) << '\t'
                << Data<float>(scores)[row];
      for (int k = 0; k < 4; ++k) std::cout << '\t' << Data<float>(boxes)[4 * row + k];
      std::cout << '\n';
    }
  }
  TF_DeleteSession(session, status);
  Check(status);
}
