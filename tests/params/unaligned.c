/* Runs INSTRUCTION, whose operand %0 is an address OFFSET bytes past an aligned one. */
int main(void) {
  static char memory[256] __attribute__((aligned(64)));
  __asm__ volatile(INSTRUCTION : : "r"(memory + 64 + OFFSET) : "memory", CLOBBERS);
  return 0;
}
