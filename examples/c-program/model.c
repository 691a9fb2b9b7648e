/* The volume of gas that a surface has adsorbed at each pressure. It knows nothing of calibra. */
#include <math.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    double capacity, affinity, pressure;
    FILE *input = argc == 2 ? fopen(argv[1], "r") : NULL;
    if (!input || fscanf(input, " capacity %lf affinity %lf pressures", &capacity, &affinity) != 2) {
        fprintf(stderr, "usage: model INPUT, a file with capacity, affinity and pressures\n");
        return 2;
    }
    FILE *result = fopen("result.csv", "w");
    if (!result) {
        perror("result.csv");
        return 1;
    }
    fprintf(result, "pressure,volume\n");
    while (fscanf(input, "%lf", &pressure) == 1)
        fprintf(result, "%.17g,%.17g\n", pressure, -capacity * expm1(-affinity * pressure));
    return fclose(result) != 0;
}
