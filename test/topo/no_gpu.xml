<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x3" complete_nodeset="0x3">
    <info name="Description" value="A NIC of every kind, and display chips that are no GPUs"/>
    <object type="Package" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1">
      <object type="NUMANode" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[10-10]">
        <object type="PCIDev" pci_busid="0000:10:00.0" pci_type="0300 [1a03:2000] [0000:0000] 00" pci_link_speed="0.25"/>
        <object type="PCIDev" pci_busid="0000:10:01.0" pci_type="0300 [102b:0536] [0000:0000] 00" pci_link_speed="0.25"/>
        <object type="PCIDev" pci_busid="0000:10:02.0" pci_type="0300 [1002:515e] [0000:0000] 00" pci_link_speed="0.25"/>
        <object type="PCIDev" pci_busid="0000:10:03.0" pci_type="0680 [10de:22a3] [0000:0000] 00" pci_link_speed="2"/>
        <object type="PCIDev" pci_busid="0000:10:04.0" pci_type="0200 [8086:1521] [0000:0000] 00" pci_link_speed="1">
          <object type="OSDev" name="eno1" osdev_type="2"/>
        </object>
        <object type="PCIDev" pci_busid="0000:10:05.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="16">
          <object type="OSDev" name="mlx5_0" osdev_type="3">
            <info name="NodeGUID" value="248a:0703:001e:39fe"/>
            <info name="Port1State" value="4"/>
          </object>
          <object type="OSDev" name="ib0" osdev_type="2"/>
        </object>
        <object type="PCIDev" pci_busid="0000:10:06.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="32">
          <object type="OSDev" name="mlx5_1" osdev_type="3">
            <info name="Port1State" value="4"/>
          </object>
        </object>
        <object type="PCIDev" pci_busid="0000:10:07.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63">
          <object type="OSDev" name="mlx5_2" osdev_type="3">
            <info name="Port1State" value="1"/>
          </object>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2">
      <object type="NUMANode" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[80-80]">
        <object type="PCIDev" pci_busid="0000:80:00.0" pci_type="0200 [15b3:101d] [0000:0000] 00" pci_link_speed="16">
          <object type="OSDev" name="ens1np0" osdev_type="2">
            <info name="Address" value="02:00:00:00:00:01"/>
          </object>
          <object type="OSDev" name="mlx5_3" osdev_type="3">
            <info name="Port1LID" value="0x0"/>
          </object>
        </object>
        <object type="PCIDev" pci_busid="0000:80:01.0" pci_type="0280 [15b3:1003] [0000:0000] 00" pci_link_speed="8">
          <object type="OSDev" name="mlx4_0" osdev_type="3">
            <info name="Port1State" value="1"/>
            <info name="Port1LID" value="0x7"/>
            <info name="Port2State" value="4"/>
          </object>
        </object>
        <object type="PCIDev" pci_busid="0000:80:02.0" pci_type="0200 [17db:0501] [0000:0000] 00" pci_link_speed="32">
          <object type="OSDev" name="hsn0" osdev_type="2"/>
        </object>
      </object>
    </object>
  </object>
</topology>
