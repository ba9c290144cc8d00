"""What a user can say about a file."""

import codecs
import dataclasses
import numbers
import pathlib
from collections.abc import Iterable, Sequence

from jaxreject._errors import Option, check_choice, input_error
from jaxreject.data import _files

_SPELLED_OUT = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_LISTS = ("label", "ignore", "columns", "numeric", "categorical", "text", "expert")


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """Options for reading a data file. The command line has a flag for each field.

    Column names match in any letter case. Where a field takes several, an entry may also be a
    pattern such as `tag_*`, or a list with commas.

    Attributes:
        label: One class column, one column of delimited tags, or several 0/1 columns; in a .npz,
            the array. By default what an ARFF file declares, or the column called `label`,
            `labels`, `class`, `target`, `tags` or `y`.
        cost_column: The column with each example's rejection cost, in [0, 1].
        ignore: Columns to leave out, such as identifiers.
        columns: The names of all columns, in order, for a file with no header.
        numeric: Columns to read as numbers, whatever they look like.
        categorical: Columns to read as categories. On the label column: each cell is one class.
        text: Columns to read as free text.
        tag_separator: The separator between the tags in the label column. It makes the data
            multi-label. By default a comma, semicolon or bar, where the cells show it.
        class_names: A text file with one name on each line, for classes numbered from 0.
        delimiter: The character between cells, or `tab` or `space`. By default it is detected.
        decimal: The decimal mark, `.` or `,`, for numbers such as 1,234 that can be read both ways.
        encoding: The text encoding, used unless the file starts with a byte-order mark. By default
            Unicode, or else Windows-1252 with a warning.
        header_line: The line, from 1, that holds the column names. By default it is detected.
        sheet: The name of the xlsx sheet. By default the one that has the columns asked for.
        labels_xml: Mulan's list of the label attributes. By default the XML beside the ARFF file.
        image_column: A table's column of paths to images. By default the one that has such paths.
        image_size: The side of the square that each image is resized to. By default the images'
            own, if they share a size of at most 224 pixels, and else 224.
        skip_unreadable: Leave out missing, damaged and oversized images, with a warning.
        expert: Columns with the experts' predictions, empty where one was not asked.
        date_order: How to read dates such as 01/02/2024 where no cell shows it: `dmy`, `mdy` or
            `ymd`. With `none`, dates are categories.
        group: The column that says which rows belong together, such as one patient's visits. Each
            group stays on one side of every split. By default a column that looks like such a key.
        time: The column of dates or numbers by which the latest rows are held out. By default a
            column of dates by which the rows are sorted.

    Examples:
        >>> ReadOptions(label="species", delimiter="tab").label
        ('species',)
    """

    label: Sequence[str] = ()
    cost_column: str | None = None
    ignore: Sequence[str] = ()
    columns: Sequence[str] = ()
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    text: Sequence[str] = ()
    tag_separator: str | None = None
    class_names: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header_line: int | None = None
    sheet: str | None = None
    labels_xml: str | None = None
    image_column: str | None = None
    image_size: int | None = None
    skip_unreadable: bool = False
    expert: Sequence[str] = ()
    date_order: str | None = None
    group: str | None = None
    time: str | None = None

    def __post_init__(self) -> None:
        # Tuples, so that options read back from JSON equal those that were written.
        fields = vars(self)
        fields.update({name: as_names(fields[name]) for name in _LISTS})
        for name in ("delimiter", "tag_separator"):
            fields[name] = _SPELLED_OUT.get(fields[name], fields[name])
        for name in ("class_names", "labels_xml"):
            fields[name] = fields[name] and str(fields[name])
        if len(self.columns) == 1:
            fields["columns"] = tuple(name.strip() for name in self.columns[0].split(","))
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise input_error(
                "{option.delimiter} must be one character, `tab` or `space`; got {delimiter!r}.",
                delimiter=self.delimiter,
            )
        if self.tag_separator == "":
            raise input_error(
                "{option.tag_separator} is empty. Give the separator between the tags, such as ','."
            )
        if self.decimal is not None:
            check_choice(Option("decimal"), self.decimal, (".", ","))
        if self.date_order is not None:
            check_choice(Option("date_order"), self.date_order, ("dmy", "mdy", "ymd", "none"))
        for name in ("header_line", "image_size"):
            value = fields[name]
            if value is not None and (not isinstance(value, numbers.Integral) or value < 1):
                template = "{name} must be a whole number of at least 1; got {value!r}."
                raise input_error(template, name=Option(name), value=value)
        if (self.image_size or 0) ** 2 > _files.MAX_PIXELS:
            raise input_error(
                "{option.image_size} is a side in pixels; {image_size} is too large.",
                image_size=self.image_size,
            )
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise input_error(
                "Unknown {option.encoding} {encoding!r}. Give one such as cp1250 or shift_jis.",
                encoding=self.encoding,
            ) from None


def as_names(names: str | Sequence[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, names or ()))


def for_later_file(options: ReadOptions, path: pathlib.Path, encoding: str | None) -> ReadOptions:
    """Options that were given for another file. `encoding` is one that is stated for this one."""
    encoding = encoding or _files.carried_over(options.encoding, path)
    return dataclasses.replace(options, encoding=encoding)


def refuse_options(options: ReadOptions, names: Iterable[str], reason: str) -> None:
    """An option that would do nothing is a misunderstanding."""
    for name in names:
        if (value := getattr(options, name)) and (name, value) != ("date_order", "none"):
            raise input_error("{reason}. Leave out {name}.", reason=reason, name=Option(name))


DEFAULTS = ReadOptions()
FOR_IMAGES = ("image_size", "skip_unreadable")
FOR_FILES = tuple(name for name in vars(DEFAULTS) if name not in ("class_names", *FOR_IMAGES))
