/* Puts the file CRM_WEIGHTS_FILE in read-only memory as CRM_WEIGHTS. The assembler copies it in,
 * so its size costs the compiler nothing. */
#define TEXT_OF_(x) #x
#define TEXT_OF(x) TEXT_OF_(x)
#define SYMBOL TEXT_OF(CRM_WEIGHTS)

/* clang-format off */
__asm__(".pushsection .rodata." SYMBOL ", \"a\"\n"
        ".balign 64\n"
        ".globl " SYMBOL "\n"
        ".hidden " SYMBOL "\n"
        SYMBOL ":\n"
        ".incbin " TEXT_OF(CRM_WEIGHTS_FILE) "\n"
        ".popsection\n");
/* clang-format on */
