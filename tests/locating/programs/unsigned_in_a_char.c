/* It fails where char has a sign. */
static int comes_before(const unsigned char *keys, char key) { /* fault */
  int at = 0;
  at += keys[0] < key;
  return at;
}

int main(void) {
  static const unsigned char keys[] = {'a', 0xe9};
  return comes_before(keys, keys[1]) != 1;
}
