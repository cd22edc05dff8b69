#include "cli/commands.hpp"

int main(int argc, char** argv) {
  return sparsesmith::cli::run({argv + 1, argv + argc}, sparsesmith::real_platform);
}
