#include "common/reduction/photon_tables.h"

enum {
    TABLES = 28,
    SHARED_TABLES = 4, /* the fine kinds have those of the root kinds before them */
};

/* Each hex digit is a length less 1. reports/studies/photon_tables.py has the models that they came from. */
static const char *const digits[TABLES] = {
    [1] = "037e27ee7deeeeee27de6deedeeeeeee7deedeeeeeeeeeeeeeeeeeeeeeeeeeee26de6deedeeeeeee6deedeeeeeeeeeee"
          "deeeeeeeeeeeeeeeeeeeeeeeeeeeeeee7deedeeeeeeeeeeedeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee"
          "eeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee",
    [2] = "037e27ce7beedeee27be6aeebeeeeeee7beebeeeeeeeeeeedeeeeeeeeeeeeeee27be6aeebeeeeeee6aeeaeeeeeeeeeee"
          "beeeeeeeeeeeeeeeeeeeeeeeeeeeeeee7beebeeeeeeeeeeebeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee"
          "deeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee",
    [3] = "037b369e69debeee269e59ce9ceeeeee69de9ceedeeeeeeebeeeeeeeeeeeeeee269e58ce9ceeeeee58ce8beeceeeeeee"
          "aceeceeeeeeeeeeeeeeeeeeeeeeeeeee69de9ceedeeeeeee9ceeceeeeeeeeeeedeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee"
          "bdeeeeeeeeeeeeeedeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee",
    [4] = "0359357b57ae9bee357b579d79debdee57ae79ceaceeeeee9beebdeeeeeeeeee357b579d79cebdee579d78ce9ceedeee"
          "79ce9beeceeeeeeebdeedeeeeeeeeeee57ae79ceaceeeeee79ce9beeceeeeeeeaceeceeeeeeeeeeeeeeeeeeeeeeeeeee"
          "9beebdeeeeeeeeeebdeedeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee",
    [5] = "13583469568b89be3469458b68ad9ade568b67ad8acebdee89be9adebdeeeeee3469458b68ad9ade458a579c89beacee"
          "68ad79beabeedeee9adeaceedeeeeeee568b67ad8acebdee67ad79beabeedeee8aceabeeceeeeeeebdeedeeeeeeeeeee"
          "89be9adebdeeeeee9adeaceedeeeeeeebdeedeeeeeeeeeeeeeeeeeeeeeeeeeee",
    [6] = "0259fffffffffffa137cfffffffffffc47bfffffffffffff9cffffffffffffffefffffffffffffffffffffffffffffff"
          "ffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff"
          "ffffffffffffffffffffffffffffffffffffffffffffffff9cffffffffffffff",
    [7] = "0259dffffffffffb137afffffffffffe47aeffffffffffff9aefffffffffffffceffffffffffffffffffffffffffffff"
          "ffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff"
          "ffffffffffffffffffffffffffffffffffffffffffffffffbeffffffffffffff",
    [8] = "02369dfffffffffb2358bffffffffffd357aefffffffffff68adffffffffffff9befffffffffffffdfffffffffffffff"
          "ffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff"
          "ffffffffffffffffffffffffffffffffffffffffffffffffbcffffffffffffff",
    [9] = "12368beffffffffb12469cfffffffffc3468befffffffffe568bdfffffffffff89bdffffffffffffbcdfffffffffffff"
          "efffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff"
          "ffffffffffffffffffffffffffffffffffffffffffffffffbcefffffffffffff",
    [10] = "123579cefffffffb22357acffffffffc33568beffffffffd5568adffffffffff778adfffffffffff99bdffffffffffff"
           "ccdfffffffffffffeeffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff"
           "ffffffffffffffffffffffffffffffffffffffffffffffffbcdfffffffffffff",
    [11] = "223468adeffffffc223468adfffffffc334579befffffffd44579bdffffffffe6679adffffffffff889bdfffffffffff"
           "aabdffffffffffffcddfffffffffffffeeffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff"
           "ffffffffffffffffffffffffffffffffffffffffffffffffccdeffffffffffff",
    [12] = "323468aceffffffd223468acdffffffc333568aceffffffd445679bdfffffffe65679bdfffffffff8889bdffffffffff"
           "aaabdfffffffffffcbcdffffffffffffedefffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff"
           "ffffffffffffffffffffffffffffffffffffffffffffffffccdeffffffffffff",
    [13] = "3334579acefffffc3234568acdeffffc3334578acdfffffc4445689bdefffffd555679bceffffffe76789aceffffffff"
           "9889bcefffffffffaaabceffffffffffcccdefffffffffffeddefffffffffffffeefffffffffffffffffffffffffffff"
           "ffffffffffffffffffffffffffffffffffffffffffffffffcccdefffffffffff",
    [14] = "4444578acdfffffd43334679bceffffd43335689bdeffffd4334578acdeffffd5455689bdefffffe766789bcefffffff"
           "87889bceffffffffa99abcefffffffffcbbcdeffffffffffdcddefffffffffffeeeeffffffffffffffffffffffffffff"
           "ffffffffffffffffffffffffffffffffffffffffffffffffddddefffffffffff",
    [15] = "5445578abdeffffe43344578acdefffd43334578abdefffd54345679acdefffd54455789bdeffffe7556689bceffffff"
           "877789acdfffffff98899bcdffffffffbaaabcdfffffffffdbbcdeffffffffffedddeffffffffffffeeeffffffffffff"
           "ffffffffffffffffffffffffffffffffffffffffffffffffedddefffffffffff",
    [16] = "65556689acdefffe543445689bcdeffd533345679acdeffc543445679acdeffd64445678abceeffd65556689acdefffe"
           "8666789acdefffff987789abdeffffffa999aacdefffffffcbaabcdeffffffffdccccdefffffffffedddeeffffffffff"
           "feeeefffffffffffffefffffffffffffffffffffffffffffedcddeffffffffff",
    [17] = "86666789abdefffe654445678abdeefd6433455789bcdefc6433455789bcdefc644445678abcdefd755556789bcdeffd"
           "76556779abdefffe9777789abdefffffa88889abceffffffba99aabdefffffffdbbbbcdeffffffffedcccdefffffffff"
           "fedddefffffffffffeeeeffffffffffffffeffffffffffffedccddefffffffff",
    [18] = "97666789abcefffe7554556789bcdefd6544445678abcdec6444445678abcdec6544445678abcdec7544456789acdeed"
           "865556678abcdefd876667789bcdeffea8777889bcdfffffb98889abcdffffffcbaaaabcdfffffffecbbbccdffffffff"
           "fdcccddefffffffffedddeefffffffffffeeeeffffffffffedcccddeffffffff",
    [19] = "a8777789abcdefff8665556789abdeed75544556789acddc75444455689abcdb75444455689abcdb75544456789acddc"
           "8655556679abcdec9765566789bcdefda87667789abdeffeb9888899abdeffffca9999abbdefffffdbaaaabcdeffffff"
           "eccbbccdeffffffffddccddefffffffffeddddefffffffffedcbbccdefffffff",
    [20] = "b98878899abdefff9766666789abcded86555556679abcdc865444556789abcb765444456789abcb865444556789abcb"
           "86554556678abcdb97655566789abcdc9866666789abcdeda97777789abcdefeba988889abcdefffdba999aabcdeffff"
           "ecbaaabbcdeffffffdcbbbccdefffffffedcccddeffffffffdbbbbbcdeffffff",
    [21] = "ca998889aabcdffea977667789abcded976655567789acdb976554556789abcb8655444566789bba8654444566789aba"
           "875544556779abcb976555566789abcba8766666789abcdca9776677889acdedba88777899abcefdcb998899aabcefff"
           "dcaa99aabccefffffdcbbabbcdeffffffedcbbccdeffffffedbbaabbcddfffff",
    [22] = "dcaa9999aabcdeffca987777899abcdda97666667789abcba866555566789aba9765544556789aba9765444556789aba"
           "9765444556789aba9765555566789abaa87655566788abcba97666667789abcbb9877777889abcdcca98888889abcded"
           "dba999999abcdefeecbaaaaabbcdeffffdcbbbbbbcdeffffedbaaaaabbcdefff",
    [23] = "fdbaaa9aabbcdefedba98888899abcddba8776677789abcba976655666789abaa8765555566789aaa8655545556789a9"
           "98655445556789a9a8765555566789a9a8765555567789aaa976655666789abab98766667789aabbca9877777899abcc"
           "dba9888889aabcddecba99999aabcdeefdcbaaaaabbcdeffecbaa999aabcdefe",
    [24] = "fffffffffffffffffffffffffffffffffffffffffffffffffffffffdefffffffffffffcbcffffffffffffe979effffff"
           "fffec94239cefffdfffdb72127adfffbfffec93239cefffdfffffe978effffffffffffcacfffffffffffffedefffffff"
           "ffffffffffffffffffffffffffffffffffffffffffffffffffffffdbdfffffff",
    [25] = "fffffffffffffffffffffffeffffffffffffffedefffffffffffffcbcefffffffffffb989bfffffffffeb86568beffff"
           "ffec9633369ceffdfedb8522258bdefcffec9532359ceffdfffeb85558befffffffffb989bfffffffffffecbceffffff"
           "ffffffedeffffffffffffffeffffffffffffffffffffffffffffffdcdfffffff",
    [26] = "ffffffeeeffffffffffffedddefffffffffffdbbbdeffffffffeca999aceffffffec9766679ceffffeda7654567adefd"
           "edb965333569bdecedb864333468bdecedb965333569bdecfeda7654567adefdffec9766679ceffffffeca989aceffff"
           "ffffecbbbceffffffffffedddeffffffffffffeeeffffffffffffdcccdffffff",
    [27] = "dcbaa99999aabcdccba988888889abcbba98877777889abaa9877666667789a9a8876666666788a99876665556667898"
           "9876655555667898987665555566789898766555556678989876665555667898a8876666666788a9a9877666667789a9"
           "ba98877777889abacba988888889abcbdcbaa99999aabcdccba998888899abcb",
};

uint32_t photon_code_length(uint32_t kind, uint32_t index)
{
    const char digit = digits[kind < TABLES ? kind : kind - SHARED_TABLES][index];
    return 1 + (uint32_t)(digit < 'a' ? digit - '0' : digit - 'a' + 10);
}
