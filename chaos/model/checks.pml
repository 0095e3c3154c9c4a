/* How the models state their properties, and show that they do not hold vacuously. */

/* -DONLY=Name checks one property alone, so that a wrong variant must fail for that reason. */
#ifndef ONLY
#define ONLY 0
#endif

/* The variable is there to put the property's name into spin's report. */
#define property(name) mtype = { name }; hidden byte name##_holds
#define require(name, condition) \
    name##_holds = (ONLY != 0 && ONLY != name) || (condition); assert(name##_holds)

/* A situation that the search must come upon. spin lists each printf that it never reached. */
#define witness(condition, situation) if :: (condition) -> printf(situation) :: else fi
