/** What a scanner says of a text that it is given in one piece. */
export const isFoundIn = (scanner, text) => scanner.holds(scanner.extend(scanner.start, text));
