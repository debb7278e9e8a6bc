// Prints a model's greedy reply to one prompt, as it comes: talk MODEL PROMPT

#include <stdio.h>
#include <stdlib.h>
#include <superslm.h>

#ifdef _WIN32
#include <windows.h>
#include <shellapi.h>
#endif

// Spells control characters out, so that nothing the model says can command the terminal.
static void print(FILE *out, const char *text, size_t length) {
    for (size_t i = 0; i < length; i++) {
        unsigned char byte = (unsigned char)text[i];
        if (byte == 0xC2 && (unsigned char)text[i + 1] < 0xA0) {
            fprintf(out, "\\u%04x", (unsigned char)text[++i]);
        } else if ((byte >= ' ' && byte != 0x7F) || byte == '\n' || byte == '\t') {
            fputc(byte, out);
        } else if (byte != '\r') {
            fprintf(out, "\\u%04x", byte);
        }
    }
    fflush(out);
}

// What a game does in each frame: it gives the model 2 ms, and shows the new words.
static SslmStatus frame(SslmSequence *character, SslmBudget *budget, SslmStep *step) {
    SslmText words = {0};
    SslmStatus status = sslm_budget_renew(budget, 2000, SSLM_UNLIMITED);
    if (status == SSLM_STATUS_OK) status = sslm_sequence_step(character, budget, step);
    if (status == SSLM_STATUS_OK) status = sslm_sequence_take_text(character, &words);
    print(stdout, words.data, words.length);
    sslm_text_free(&words);
    return status;
}

static int talk(const char *path, const char *prompt) {
    SslmModelOptions options = {.size = sizeof options, .threads = 2};
    SslmModel *model = NULL;
    SslmSequence *character = NULL;
    SslmBudget *budget = NULL;
    SslmStep step = SSLM_STEP_OUT_OF_BUDGET;

    SslmStatus status = sslm_model_open(path, &options, &model);
    if (status == SSLM_STATUS_OK) status = sslm_model_sequence(model, NULL, &character);
    if (status == SSLM_STATUS_OK) status = sslm_budget_new(2000, SSLM_UNLIMITED, &budget);
    if (status == SSLM_STATUS_OK) status = sslm_sequence_ask(character, prompt, NULL);
    while (status == SSLM_STATUS_OK && step != SSLM_STEP_DONE) {
        status = frame(character, budget, &step);
    }
    if (status == SSLM_STATUS_OK) {
        putchar('\n');
    } else {
        fprintf(stderr, "error: %s\n", sslm_last_error());
    }

    sslm_model_free(model);
    sslm_sequence_free(character);
    sslm_budget_free(budget);
    return status == SSLM_STATUS_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: talk MODEL PROMPT\n", stderr);
        return EXIT_FAILURE;
    }
#ifdef _WIN32
    // There, argv and the console are in a code page that lacks most letters, and the library speaks UTF-8.
    static char utf8[3][3 * 32768];
    wchar_t **wide = CommandLineToArgvW(GetCommandLineW(), &argc);
    for (int i = 1; wide != NULL && i < argc && i < 3; i++) {
        WideCharToMultiByte(CP_UTF8, 0, wide[i], -1, argv[i] = utf8[i], sizeof utf8[i], NULL, NULL);
    }
    LocalFree(wide);
    SetConsoleOutputCP(CP_UTF8);
#endif
    return talk(argv[1], argv[2]);
}
