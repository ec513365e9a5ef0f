#ifndef STARTUP_H
#define STARTUP_H

int main(void);
void print(const char *text);

#endif
