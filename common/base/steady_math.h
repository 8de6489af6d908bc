/* The C library's exp(), log() and the like differ in their last bit between its versions, and between the
 * processors that it picks its code for. These use only + - * / and the square root, whose rounding IEEE 754
 * fixes, so they give the same bits everywhere. What a stored format rests on must use them. They are right
 * to about 15 digits. */
#pragma once

/* `x` is below 700. The result is 0 below -700. */
double steady_exp(double x);

/* `x` is above 0, and not subnormal. */
double steady_log(double x);

/* The angle's size is below a million. */
void steady_sincos(double angle, double *sine, double *cosine);

/* `x` is above -2. The result is right to 12 digits. */
double steady_erfc(double x);
