// Prints each object's area, with libzmq and msgpack-cxx.
//   g++ -std=c++17 -DMSGPACK_NO_BOOST subscriber.cpp -lzmq -o subscriber && ./subscriber ENDPOINT
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include <msgpack.hpp>
#include <zmq.hpp>

using Map = std::map<std::string, msgpack::object>;

// COCO's run lengths. They go down the columns, and alternate between background and object.
std::vector<long> runs_of(const std::string& counts) {
  std::vector<long> runs;
  long value = 0;
  int shift = 0;
  for (char letter : counts) {
    const long digit = letter - 48;
    value |= (digit & 31) << shift;
    shift += 5;
    if (digit & 32) continue;
    if (digit & 16) value -= 1L << shift;
    runs.push_back(value + (runs.size() > 2 ? runs[runs.size() - 2] : 0));
    value = shift = 0;
  }
  return runs;
}

int main(int count, char** arguments) {
  const std::string topic = "masks/main ";
  zmq::context_t context;
  zmq::socket_t socket(context, zmq::socket_type::sub);
  socket.set(zmq::sockopt::conflate, true);
  socket.set(zmq::sockopt::subscribe, topic);
  socket.connect(count > 1 ? arguments[1] : "tcp://127.0.0.1:5555");
  for (zmq::message_t message; socket.recv(message);) {
    const auto owner = msgpack::unpack(message.data<char>() + topic.size(), message.size() - topic.size());
    const auto result = owner->as<Map>();
    if (result.at("feed").as<std::string>() == "ended") return 0;
    for (const auto& found : result.at("objects").as<std::vector<Map>>()) {
      const auto runs = runs_of(found.at("mask").as<Map>().at("counts").as<std::string>());
      long area = 0;
      for (size_t run = 1; run < runs.size(); run += 2) area += runs[run];
      std::cout << result.at("frame") << ' ' << found.at("id") << ' ' << area << std::endl;
    }
  }
}
