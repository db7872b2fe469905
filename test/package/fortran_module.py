"""Compares the Fortran module with xfer.h, and prints each declaration that it lacks, ready to paste.

    fortran_module.py HEADER MODULE

The header does not say which pointers may be NULL or lead to arrays, so `optional` and (*) are only guessed,
and are not compared.
"""

import itertools
import os
import re
import shlex
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

INTEGERS = {
    "int": "c_int",
    "unsigned": "c_int",
    "size_t": "c_size_t",
    "int32_t": "c_int32_t",
    "uint32_t": "c_int32_t",
    "int64_t": "c_int64_t",
    "uint64_t": "c_int64_t",
    "unsigned char": "c_int8_t",
}
STRING = "character(kind=c_char), intent(in)"
END = re.compile(r"\s*end\b")
COLUMNS = 110


def split_outside_parentheses(text):
    return [part.strip() for part in re.findall(r"(?:\([^()]*\)|[^,(])+", text)]


def output_of(compiler, name, source, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_text(source)
        subprocess.run([*shlex.split(compiler), *arguments, name], cwd=folder, check=True, timeout=120)
        return subprocess.check_output(["./a.out"], cwd=folder, text=True, timeout=120)


class Header:
    def __init__(self, path):
        self.path = path
        whole = path.read_text()
        text = re.sub(r"/\*.*?\*/", "", whole, flags=re.DOTALL)
        self.macros = re.findall(r"^#define (XFER_\w+) ", text, re.MULTILINE)
        self.errors = sorted(set(re.findall(r"-(E[A-Z]+)\b", whole)))
        text = re.sub(r"^#.*", "", text, flags=re.MULTILINE)
        self.enums = [
            (name, re.findall(r"(?:^|,)\s*(XFER_\w+)", body))
            for name, body in re.findall(r"enum (\w*) ?\{(.*?)\}", text, re.DOTALL)
        ]
        self.handles = re.findall(r"typedef struct \w+ (\w+);", text)
        self.structs = dict(re.findall(r"typedef struct (\w+) \{(.*?)\}", text, re.DOTALL))
        self.callbacks = re.findall(r"^typedef [\w *]+?(\w+)\(", text, re.MULTILINE)
        calls = re.findall(r"^(?!typedef)(\w[\w *]*?)(xfer_\w+)\((.*?)\);", text, re.MULTILINE | re.DOTALL)
        self.calls = {name: (result, " ".join(parameters.split())) for result, name, parameters in calls}

    def evaluate(self, expressions):
        """Gives the size of each, and its value as a signed integer of that size."""
        prints = "".join(f"SHOW({each});" for each in expressions)
        source = f"""#include <errno.h>
            #include <stdio.h>
            #include "{self.path}"
            #define SHOW(x) printf("%zu %lld\\n", sizeof(x), sizeof(x) == 8 ? (long long)(x) : (int)(x))
            int main(void) {{ {prints} }}"""
        lines = output_of(os.environ.get("CC", "cc"), "values.c", source).splitlines()
        return {each: tuple(map(int, line.split())) for each, line in zip(expressions, lines)}

    def scalar(self, base, stars):
        if stars == 0 and base in self.structs or stars == 1 and base in self.handles:
            return f"type({base})"
        if stars:
            return "type(c_funptr)" if base in self.callbacks else "type(c_ptr)"
        if base in dict(self.enums):
            return "integer(c_int)"
        return f"integer({INTEGERS[base]})"

    def fields(self, struct, size):
        for statement in filter(None, map(str.strip, self.structs[struct].split(";"))):
            if function := re.search(r"\(\*(\w+)\)", statement):
                yield "type(c_funptr)", f"{function[1]} = c_null_funptr"
                continue
            base, names = re.fullmatch(r"(?:const )?(unsigned char|\w+) (.*)", statement, re.DOTALL).groups()
            for declarator in split_outside_parentheses(names):
                kind = self.scalar(base, declarator.count("*"))
                name = declarator.lstrip("*").replace("[", "(").replace("]", ")")
                zero = "0" if "integer" in kind else "c_null_ptr" if "c_ptr" in kind else f"{base}()"
                zero = "c_null_funptr" if "c_funptr" in kind else zero
                yield kind, f"{name} = {size if name == 'size' else zero}"

    def dummy(self, parameter):
        if function := re.search(r"\(\*(\w+)\)", parameter):
            return "type(c_funptr), value", function[1]
        const, base, stars, name = re.fullmatch(r"(const )?(.+?) (\**)(\w+)", parameter).groups()
        if base == "char":
            return STRING, f"{name}(*)"
        by_value = base == "void" or base in self.handles or base in self.callbacks
        if len(stars) == by_value:
            return f"{self.scalar(base, len(stars))}, value", name
        kind = f"{self.scalar(base, len(stars) - 1)}, intent({'in' if const else 'inout'})"
        # Without it gfortran assumes that the call changes nothing which the struct points to.
        kind += ", target" if const and base in self.structs else ""
        kind += ", optional" if name in ("options", "request", "result", "config", "access") else ""
        return kind, f"{name}(*)" if re.search(r"[^s]s$", name) and name != "options" else name


def declare(variables):
    for kind, group in itertools.groupby(variables, lambda variable: variable[0]):
        names = ", ".join(name.replace(" ", "~") for _, name in group)
        for line in textwrap.wrap(names, COLUMNS - 16 - len(kind)):
            yield f"    {kind} :: {line.rstrip(',').replace('~', ' ')}"


def constants(header):
    names = {name: name for name in header.macros}
    for enum, members in header.enums:
        # Fortran ignores case, so XFER_BARRIER would be xfer_barrier.
        clashes = any(member.lower() in header.calls or member.lower() in header.structs for member in members)
        prefix = f"XFER_{enum.split('_')[-1].upper()}_" if clashes else "XFER_"
        names |= {prefix + member.removeprefix("XFER_"): member for member in members}
    return names


def expected_declarations(header, errors):
    """By name, each as a list of lines."""
    names = constants(header) | {f"XFER_{error}": f"-{error}" for error in errors}
    values = header.evaluate([*names.values(), *(f"sizeof({struct})" for struct in header.structs)])
    flags = dict(header.enums)[""]
    declarations = {}
    for name, expression in names.items():
        size, value = values[expression]
        text = f"2**{value.bit_length() - 1}" if name in flags and value.bit_count() == 1 else value
        declarations[name] = [f"integer({'c_int64_t' if size == 8 else 'c_int'}), parameter :: {name} = {text}"]
    for name in [*header.handles, *header.structs]:
        fields = [("type(c_ptr)", "handle = c_null_ptr")]
        if name in header.structs:
            fields = header.fields(name, values[f"sizeof({name})"][1])
        declarations[name] = [f"type, bind(c) :: {name}", *declare(fields), "end type"]
    for name, (result, parameters) in header.calls.items():
        dummies = [header.dummy(each) for each in split_outside_parentheses(parameters) if each != "void"]
        base = result.replace("const", "").strip(" *")
        head = "subroutine" if result == "void " else f"{header.scalar(base, result.count('*'))} function"
        binding = "bind(c)"
        if "char *" in result + parameters:
            name, binding = name.replace("xfer_", "xfer_c_"), f"bind(c, name='{name}')"
        arguments = ", ".join(dummy.removesuffix("(*)") for _, dummy in dummies)
        first = f"{head} {name}({arguments}) {binding}"
        declarations[name] = [first, "    import", *declare(dummies), f"end {head.split()[-1]}"]
    return declarations, {struct: values[f"sizeof({struct})"][1] for struct in header.structs}


def actual_declarations(text):
    lines = iter(re.sub(r"&\s*\n", "", re.sub(r"!.*", "", text)).split("\ncontains\n")[0].splitlines())
    declarations = {}
    for line in lines:
        if constant := re.search(r"parameter :: (XFER_\w+)", line):
            declarations[constant[1]] = [line]
        elif block := re.search(r"(?:type, bind\(c\) ::|function|subroutine) (\w+)", line):
            declarations[block[1]] = [line, *itertools.takewhile(lambda each: not END.match(each), lines)]
    return declarations


def essence(lines):
    """What must be equal, with one variable in each item."""
    items = []
    for line in (line for line in lines if line.strip() and not END.match(line)):
        kind, _, names = re.sub(r"\s|, *optional|\(\*\)", "", line).partition("::")
        items += [(kind, name) for name in split_outside_parentheses(names) or [""]]
    return items


def format_lines(lines, indent):
    parts = textwrap.wrap(lines[0].replace("(c, ", "(c,~"), COLUMNS - 2 - indent, subsequent_indent=" " * 8)
    first = " &\n".join(parts).replace("~", " ")
    return textwrap.indent("\n".join([first, *lines[1:]]), " " * indent)


def differences(expected, module):
    actual = actual_declarations(module)
    for name, lines in expected.items():
        shown = format_lines(lines, 8 if "import" in "".join(lines) else 4)
        if name not in actual:
            yield f"add {name}:\n{shown}"
        elif essence(actual[name]) != essence(lines):
            yield f"change {name} to this, keeping any `optional` and (*):\n{shown}"
        wrapper = name.replace("xfer_c_", "xfer_")
        if wrapper != name and not re.search(rf"(function|subroutine) {wrapper}\(", module):
            yield f"add {wrapper} after `contains`, to call {name} with Fortran strings as xfer_listen does"
    yield from (f"remove {name}, which xfer.h lacks" for name in actual if name not in expected)


def wrong_sizes(sizes, module_path):
    """The compiler's own layouts, in case the translation above is wrong."""
    variables = "".join(f"type({struct}) :: a_{struct}\n" for struct in sizes)
    prints = "".join(f"print *, c_sizeof(a_{struct})\n" for struct in sizes)
    source = f"use xfer\n{variables}{prints}end\n"
    # Nothing of libxfer's is called, so the wrappers are left out.
    unused = ("-ffunction-sections", "-Wl,--gc-sections")
    found = output_of(os.environ.get("FC", "gfortran"), "sizes.f90", source, *unused, module_path).split()
    for (struct, size), fortran_size in zip(sizes.items(), found, strict=True):
        if int(fortran_size) != size:
            yield f"{struct} has {fortran_size} bytes, and {size} in C"


def main():
    header_path, module_path = (Path(argument).resolve() for argument in sys.argv[1:])
    header, module = Header(header_path), module_path.read_text()
    errors = sorted({*header.errors, *re.findall(r":: XFER_(E[A-Z]+) = -", module)})
    expected, sizes = expected_declarations(header, errors)
    problems = list(differences(expected, module)) or list(wrong_sizes(sizes, module_path))
    for problem in problems:
        print(f"In {module_path}, {problem}\n")
    print(f"{len(expected)} declarations, of which {len(header.calls)} are calls: {len(problems)} problems")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
